"""What `predict` and `suggest` return, and its forms as a CSV file and a contact sheet."""

import dataclasses
import hashlib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from fsl_jax import files
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import Picture
from fsl_jax.errors import require
from fsl_jax.reports import html
from fsl_jax.reports.diagnosis import thumbnail
from fsl_jax.reports.statistics import wilson_interval
from fsl_jax.reports.tables import aligned, comma_separated

_SHOWN, _MOST_SHOWN, _MOST_LISTED = 10, 1500, 50
_OURS = b"<!-- The table's SHA-256"


class Estimate(NamedTuple):
    """Of `tried` held-out examples, those labelled rightly. With 0 `folds`, each was out alone."""

    correct: int
    tried: int
    folds: int

    @property
    def accuracy(self) -> float:
        return self.correct / self.tried

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.correct, self.tried)

    def __str__(self) -> str:
        method, (low, high) = f"{self.folds}-fold" if self.folds else "Leave-one-out", self.interval
        return (
            f"{method} accuracy on the examples: {self.accuracy:.0%} ({self.correct:,} of "
            f"{self.tried:,}; 95% interval {low:.0%} to {high:.0%})."
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Suggestions:
    """The chosen `paths`, a line for each file that was `skipped`, and the `output` file."""

    paths: list[str]
    skipped: list[str]
    output: Path | None

    def rows(self) -> list[dict[str, Any]]:
        """As in the CSV file; `pandas.DataFrame` takes them."""
        return [{"path": path} for path in self.paths]

    @staticmethod
    def require_writable(output: Path) -> None:
        """Only our own earlier output is replaced, and only if nobody has edited it."""
        require(output.suffix.lower() == ".csv", f"The output must be a .csv file, not {output}.")
        sheet = _sheet(output)
        page = sheet.read_bytes() if sheet.is_file() else b""
        require(
            not sheet.exists() or _OURS in page,
            f"{sheet} exists, and is no contact sheet of ours. Move it, or name another output.",
        )
        table = output.read_bytes() if output.exists() else b""
        require(
            not table or _digest(table).encode() in page,
            f"{output} exists, and is not this command's, or has been edited. Move it, or name "
            "another output.",
        )
        output.parent.mkdir(parents=True, exist_ok=True)

    def saved(self, output: Path) -> Self:
        # A file name need not be valid text, and must still lead to its file.
        content = comma_separated(self.rows()).encode(errors="surrogateescape")
        page = html.page(
            "pictures",
            title=output.stem,
            notes=self._notes(),
            table=self._table(),
            groups=self._groups(),
            skipped=self.skipped,
            digest=_digest(content),
        )
        files.write(output, content)
        files.write(_sheet(output), page.encode(errors="replace"))
        return dataclasses.replace(self, output=output)

    def _notes(self) -> list[str]:
        return [f"Pictures to label next: {len(self.paths):,}."]

    def _table(self) -> list[dict[str, str]]:
        return []

    def _groups(self) -> dict[str, dict[str, list[tuple[str, str, str]]]]:
        """Strips of pictures under headings: each picture's path, JPEG and caption."""
        strip = [_shown(path, Path(path).name) for path in self.paths[:_MOST_SHOWN]]
        return {"To label": {"The most useful first": strip}}

    def __repr__(self) -> str:
        lines = [aligned(self._table()[:_MOST_LISTED]), ""] if self._table() else []
        lines += self._notes()
        lines += [f"Skipped: {line}" for line in self.skipped[:_MOST_LISTED]]
        if len(self.skipped) > _MOST_LISTED:
            lines.append(
                f"{len(self.skipped):,} were skipped in all; the contact sheet names them."
            )
        if self.output:
            lines += [f"Table: {self.output}", f"Contact sheet: {_sheet(self.output)}"]
        return "\n".join(lines).encode(errors="replace").decode()


@dataclasses.dataclass(frozen=True, repr=False)
class Predictions(Suggestions):
    """Each of the `paths` with its label and that label's probability.

    Attributes:
        examples: The paths of each class's labelled pictures.
        estimate: Of the accuracy; None if no class has two different examples.
    """

    labels: list[str]
    confidences: list[float]
    examples: dict[str, list[str]]
    estimate: Estimate | None

    def rows(self) -> list[dict[str, Any]]:
        rows = zip(self.paths, self.labels, np.round(self.confidences, 4).tolist(), strict=True)
        return [dict(zip(("path", "label", "confidence"), row, strict=True)) for row in rows]

    def _notes(self) -> list[str]:
        if not self.estimate:
            return ["The accuracy cannot be estimated: no class has two different examples."]
        lone = [name for name, paths in self.examples.items() if len(paths) == 1]
        return [str(self.estimate)] + [
            f"That leaves out the classes with one example: {', '.join(lone)}."
        ] * bool(lone)

    def _table(self) -> list[dict[str, str]]:
        counts = Counter(self.labels)
        return [
            {"Class": name, "Examples": f"{len(paths):,}", "Predicted": f"{counts[name]:,}"}
            for name, paths in self.examples.items()
        ]

    def _groups(self) -> dict[str, dict[str, list[tuple[str, str, str]]]]:
        ranked: dict[str, list[int]] = {name: [] for name in self.examples}
        for row in np.argsort(self.confidences, kind="stable")[::-1]:
            ranked[self.labels[row]].append(row)
        count = min(max(_MOST_SHOWN // (3 * len(ranked)), 1), _SHOWN)

        def strip(rows: list[int]) -> list[tuple[str, str, str]]:
            return [_shown(self.paths[row], f"{self.confidences[row]:.0%}") for row in rows]

        return {
            name: {
                "Examples": [_shown(path, "") for path in self.examples[name][:count]],
                "Most confident": strip(rows[:count]),
                "Least confident": strip(rows[count:][-count:]),
            }
            for name, rows in ranked.items()
        }


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _sheet(output: Path) -> Path:
    return output.with_suffix(".html")


def _shown(path: str, caption: str) -> tuple[str, str, str]:
    return path, thumbnail(Decoding(88, 3, draft=True)(Picture(path, path)), 88), caption
