"""What active and online runs return: rows, their summary over the runs, and tables."""

import dataclasses
import functools
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.files import to_json
from fsl_jax.reports.tables import aligned, html

Table = list[dict[str, str]]


@dataclasses.dataclass(frozen=True, repr=False)
class SequentialResults:
    """One evaluation. Printing it shows the tables.

    Attributes:
        protocol: Its name.
        rows: As in `results.json`.
        workdir: Where the files are.
        evaluation: The folder under its `evals/` that keeps them when it is evaluated again.
    """

    protocol: str
    rows: list[dict[str, Any]]
    workdir: Path
    evaluation: Path

    @property
    def summary(self) -> Any:
        """As in `results.json`: means over the runs."""
        raise NotImplementedError

    def tables(self) -> dict[str, Table]:
        """By their titles."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        """Why results are not the benchmark's, for the rows that come nearest to being so."""
        reason = min((row["reason"] or "" for row in self.rows), key=len)
        return [f"This is not an entry to the benchmark: {reason}."] * bool(reason)

    def files(self) -> dict[str, str]:
        content = {"format": 1, "protocol": self.protocol, "results": self.rows}
        return {"results.json": to_json(content | {"summary": self.summary})}

    def _repr_html_(self) -> str:
        tables = (f"<h4>{title}</h4>{html(table)}" for title, table in self.tables().items())
        return "".join([*tables, *(f"<p>{escape(note)}</p>" for note in self.notes())])

    def __repr__(self) -> str:
        tables = [f"{title}\n{aligned(table)}\n" for title, table in self.tables().items()]
        places = f"Lists: {self.workdir / 'lists'}", f"Report: {self.workdir / 'report.html'}"
        return "\n".join([*tables, *self.notes(), f"Kept in: {self.evaluation}", *places])


@dataclasses.dataclass(frozen=True, repr=False)
class OnlineResults(SequentialResults):
    """`mistakes` holds, for each run, the positions in its stream that were answered wrongly."""

    mistakes: list[np.ndarray]

    @property
    def summary(self) -> dict[str, Any]:
        shortest = min(row["samples"] for row in self.rows)
        marks = np.unique(np.linspace(0, shortest, 101).astype(int))[1:]
        mean, margin = mean_and_margin([row["mistakes"] for row in self.rows])
        curve = np.mean([np.searchsorted(each, marks) for each in self.mistakes], axis=0)
        points = {"samples": marks.tolist(), "mistakes": curve.tolist()}
        return {"runs": len(self.rows), "mistakes": mean, "ci95": margin, "curve": points}

    def tables(self) -> dict[str, Table]:
        first, summary = self.rows[0], self.summary
        lines = [
            (str(row["run"]), f"{row['samples']:,}", str(row["mistakes"])) for row in self.rows
        ]
        lines.append(("Mean", "", _with_margin(summary["mistakes"], summary["ci95"], 1, 1)))
        title = f"{first['learner']} on {first['dataset']}, {first['features']}"
        return {title: [dict(zip(("Run", "Samples", "Mistakes"), x, strict=True)) for x in lines]}


@dataclasses.dataclass(frozen=True, repr=False)
class ActiveResults(SequentialResults):
    """`errors` are those for which the summary gives the labels needed."""

    errors: Sequence[float]

    @functools.cached_property
    def summary(self) -> list[dict[str, Any]]:
        """For each judge, at the budgets that every run has. Empty without test labels."""
        curves: dict[str, dict[int, list[float]]] = {}
        for row in self.rows:
            if row["error"] is not None:
                curves.setdefault(row["judge"], {}).setdefault(row["labels"], []).append(
                    row["error"]
                )
        runs = len({row["run"] for row in self.rows})
        shared = {
            j: {n: x for n, x in sorted(c.items()) if len(x) == runs} for j, c in curves.items()
        }
        return [self._of_judge(judge, curve) for judge, curve in shared.items() if curve]

    def _of_judge(self, judge: str, curve: dict[int, list[float]]) -> dict[str, Any]:
        labels = list(curve)
        errors, margins = zip(*map(mean_and_margin, curve.values()), strict=True)
        return {
            "judge": judge,
            "labels": labels,
            "error": list(errors),
            "ci95": list(margins),
            "area": area(labels, errors),
            "labels_needed": [
                {"error": goal, "labels": labels_needed(labels, errors, goal)}
                for goal in self.errors
            ],
        }

    def tables(self) -> dict[str, Table]:
        if not self.summary:
            return {}
        first, errors, needed = self.rows[0], [], []
        for place, count in enumerate(self.summary[0]["labels"]):
            cells = {
                s["judge"]: _with_margin(s["error"][place], s["ci95"][place], 100, 2)
                for s in self.summary
            }
            errors.append({"Labels": f"{count:,}", **cells})
        errors.append(
            {"Labels": "Area", **{s["judge"]: f"{100 * s['area']:.2f}" for s in self.summary}}
        )
        for place, goal in enumerate(self.errors):
            counts = {s["judge"]: s["labels_needed"][place]["labels"] for s in self.summary}
            cells = {judge: f"{count:,}" if count else "never" for judge, count in counts.items()}
            needed.append({"Error (%)": f"{100 * goal:g}", **cells})
        runs = len({row["run"] for row in self.rows})
        title = f"{first['strategy']} on {first['dataset']}, {first['features']}"
        tables = {f"Error (%) by judge, mean of {runs} run{'s' * (runs > 1)}: {title}": errors}
        return tables | ({"Labels needed to stay at or below an error": needed} if needed else {})

    def notes(self) -> list[str]:
        if self.rows[0]["error"] is not None:
            return super().notes()
        return [
            f"The test set has no labels. Its predictions are in {self.workdir / 'predictions'}."
        ]


def area(labels: Sequence[int], errors: Sequence[float]) -> float:
    """The curve's mean height over the logarithm of the labels, by the trapezoid rule."""
    if len(labels) == 1:
        return errors[0]
    return float(np.trapezoid(errors, np.log(labels)) / np.log(labels[-1] / labels[0]))


def labels_needed(labels: Sequence[int], errors: Sequence[float], goal: float) -> int | None:
    """The first budget from which the error stays at or below `goal`."""
    return next((n for i, n in enumerate(labels) if max(errors[i:]) <= goal + 1e-12), None)


def mean_and_margin(values: Sequence[float]) -> tuple[float, float | None]:
    """With the half-width of Student's 95% interval, as runs are few. One run gives none."""
    from scipy.special import stdtrit

    if (count := len(values)) == 1:
        return float(values[0]), None
    margin = stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count)
    return float(np.mean(values)), float(margin)


def _with_margin(mean: float, margin: float | None, factor: int, digits: int) -> str:
    return " ± ".join(f"{factor * x:.{digits}f}" for x in (mean, margin) if x is not None)
