"""Errors that a user can mend. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class UserError(Exception):
    """Bad input. The message names the cause and the mend."""


class Terminated(SystemExit):
    """SIGTERM has come, and what could be saved is. If `together`, all hosts are stopping."""

    def __init__(self, together: bool = False) -> None:
        super().__init__(143)
        self.together = together


def suggest(name: str, known: Iterable[str]) -> str:
    """The known name nearest to a wrong one, and all of them if they are few."""
    known = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    advice = [f"Did you mean '{match}'?" for match in nearest]
    if 0 < len(known) <= 20:
        advice.append(f"Choose from: {', '.join(known)}.")
    return " ".join(advice)


def look_up(kind: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise UserError(f"Unknown {kind} '{name}'. {suggest(name, table)}".strip())
    return table[name]


def require(condition: object, message: str) -> None:
    # A sweep traces options whose values have passed this check already.
    if not hasattr(condition, "_trace") and not condition:
        raise UserError(message)
