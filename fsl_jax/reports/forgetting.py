"""Forgetting events on probe episodes (Basu et al., 2021, "On Hard Episodes in Meta-Learning")."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_ROUNDING = 1e-9  # A drop of exactly the threshold counts.


def count_forgetting(
    probes: Sequence[Mapping[str, Any]], group: int, thresholds: Sequence[float]
) -> list[dict[str, Any]]:
    """A row for the hardest, the easiest and all probes; none without two measurements.

    A global event is a probe that ends a threshold or more below its best accuracy. A local event
    is such a fall between two measurements in a row.

    Args:
        probes: The lines of `probes.jsonl`.
        group: How many probes, by their last loss, are the hardest and the easiest; at most half.
        thresholds: The falls in accuracy to count.
    """
    if len(probes) < 2:
        return []
    history = np.array([each["accuracy"] for each in probes])
    order = np.argsort(probes[-1]["loss"], kind="stable")
    group = max(min(group, len(order) // 2), 1)
    rows = []
    for name, members in (("hardest", order[-group:]), ("easiest", order[:group]), ("all", order)):
        accuracy = history[:, members]
        falls = {"global": accuracy.max(0) - accuracy[-1], "local": -np.diff(accuracy, axis=0)}
        events = {
            f"{kind}_events": [int((each >= least - _ROUNDING).sum()) for least in thresholds]
            for kind, each in falls.items()
        }
        curve = {"steps": [each["step"] for each in probes], "accuracy": accuracy.mean(1).tolist()}
        rows.append(
            {
                "group": name,
                "probes": len(members),
                "thresholds": list(thresholds),
                **events,
                **curve,
            }
        )
    return rows
