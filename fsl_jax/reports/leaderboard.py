"""CD-FSL's score, the mean of twelve cells, beside the published leaderboard of 2020."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fsl_jax.data.targets import TARGETS
from fsl_jax.reports.statistics import half_width

TRACKS = {"cdfsl": 1, "cdfsl_unlabeled": 2}
SHOTS, EPISODES = (5, 20, 50), 600

# Each track's entries: our experiment for it, and its published score.
_PUBLISHED = {
    1: {
        "cdfsl_bsr_ensemble": 73.94,
        "cdfsl_meta_finetune": 73.78,
        "cdfsl_multi_head": 72.13,
        "cdfsl_soft_pseudo_label": 71.99,
        "cdfsl_large_margin": 71.23,
        "cdfsl_self_supervised": 69.69,
        "cdfsl_deep_transfer": 67.38,
    },
    2: {"cdfsl_data_blending": 73.38, "cdfsl_self_supervised_unlabeled": 70.69},
}

Row = Mapping[str, Any]


def summarise(rows: Sequence[Row], accuracies: Sequence[np.ndarray]) -> dict[str, Any]:
    """The mean of the filled cells, from their episodes' `accuracies`.

    Cells that differ in shots share queries, so the interval is of means taken episode by episode.
    """
    filled = {(row["dataset"], row["shots"]) for row in rows if row["episodes"]}
    wanted, by_episode = set(itertools.product(TARGETS, SHOTS)), np.mean(accuracies, axis=0)
    reasons = []
    if filled != wanted:
        reasons.append(
            f"it has {len(filled & wanted)} of the 12 cells" + " and others" * bool(filled - wanted)
        )
    if not all(row["comparable"] for row in rows if row["episodes"]):
        reasons.append("its data or settings are not the benchmark's")
    return {
        "track": rows[0]["track"],
        "cells": len(filled),
        "episodes": len(by_episode),
        "accuracy": float(by_episode.mean()),
        "ci95": half_width(by_episode),
        "benchmark_score": None if reasons else float(by_episode.mean()),
        "reason": "; ".join(reasons) or None,
    }


def table(summary: Row) -> list[dict[str, str]]:
    """The track's published scores, and then ours."""
    entries = [
        (f"{place}. {name}", f"{score:.2f}", "published")
        for place, (name, score) in enumerate(_PUBLISHED[summary["track"]].items(), 1)
    ]
    entries.append(
        ("This run", percent(summary), "not comparable" if summary["reason"] else "ours")
    )
    headings = f"Track {summary['track']}", "Mean (%)", "Figure"
    return [dict(zip(headings, entry, strict=True)) for entry in entries]


def verdict(summary: Row) -> str:
    if not summary["reason"]:
        return f"Benchmark score, the mean of the 12 cells: {percent(summary)}."
    cells = f"{summary['cells']} cell" + "s" * (summary["cells"] > 1)
    return (
        f"Mean of {cells}: {percent(summary)}. It is not the benchmark score: {summary['reason']}."
    )


def cells(rows: Sequence[Row]) -> list[dict[str, str]]:
    """A line for each target, and a column for each shot count."""
    lines: dict[str, dict[str, str]] = {}
    for row in rows:
        line = lines.setdefault(row["dataset"], {"Target": row["dataset"]})
        line[f"{row['shots']}-shot"] = percent(row)
    return list(lines.values())


def percent(row: Row) -> str:
    """A row's accuracy and its interval, which one episode does not give."""
    if not row["episodes"]:
        return "missing"
    return f"{100 * row['accuracy']:.2f}" + f" ± {100 * row['ci95']:.2f}" * (row["episodes"] > 1)
