"""What a sweep returns: its rows as a table and as a plot."""

import dataclasses
import io
from pathlib import Path
from typing import Any

from fsl_jax.errors import look_up
from fsl_jax.reports import curves, tables

_TASK_COLUMNS = "dataset", "shots", "judge", "labels", "run"
_SCORE_COLUMNS = "accuracy", "ci95", "hard_accuracy", "error", "mistakes"
_REPEATS = "seed", "run"


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep:
    """Printing it shows the main columns.

    Attributes:
        rows: Those of every run's `results.json`, with its settings and its `evaluation` folder.
        keys: The settings that vary.
        workdir: Holds `sweep.csv`, `sweep.svg` and the runs.
    """

    rows: list[dict[str, Any]]
    keys: list[str]
    workdir: Path

    @property
    def table(self) -> Any:
        """The rows as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows)

    def plot(self, along: str | None = None, score: str | None = None) -> Any:
        """A matplotlib figure of the mean over seeds, with a line for each other combination.

        Args:
            along: The key on the x axis; by default the first.
            score: A column, such as `hard_accuracy`; by default the main one. Bars are 95%
                intervals: over seeds if there are several, and otherwise over episodes.
        """
        table = self.table.map(lambda x: str(x) if isinstance(x, tuple | list | dict) else x)
        along = along or next((key for key in self.keys if key not in _REPEATS), self.keys[0])
        score = score or next(name for name in _SCORE_COLUMNS if name in table)
        for column in (along, score):
            look_up("column", column, dict.fromkeys(table))
        others = [
            x for x in self._settings if x not in (along, *_REPEATS) and table[x].nunique() > 1
        ]
        figure, (axes,) = curves.blank(score, along=along, width=8)
        for values, line in table.groupby(others or (lambda _: "")):
            points = line.groupby(along, sort=line[along].dtype.kind in "if")
            margins = 1.96 * points[score].sem()
            if score == "accuracy":
                margins = margins.fillna(points["ci95"].mean())
            label = ", ".join(f"{key} {value}" for key, value in zip(others, values, strict=False))
            means = points[score].mean()
            axes.errorbar(means.index, means, margins, marker="o", capsize=3, label=_plain(label))
        if table[along].dtype.kind in "if" and 0 < 50 * table[along].min() <= table[along].max():
            axes.set_xscale("log")
        if others:
            figure.legend(loc="outside right upper", frameon=False, fontsize="small")
        return figure

    def files(self) -> dict[str, str]:
        self.plot().savefig(image := io.StringIO(), format="svg", metadata={"Date": None})
        columns = dict.fromkeys(key for row in self.rows for key in row)
        rows = [columns | row for row in self.rows]
        return {"sweep.csv": tables.comma_separated(rows), "sweep.svg": image.getvalue()}

    @property
    def _settings(self) -> list[str]:
        return [*self.keys, *(name for name in _TASK_COLUMNS if name in self.rows[0])]

    def _summary(self) -> list[dict[str, str]]:
        columns = *self._settings, *(name for name in _SCORE_COLUMNS if name in self.rows[0])
        return [
            {
                x: f"{row[x]:.4g}" if isinstance(row.get(x), float) else str(row.get(x))
                for x in columns
            }
            for row in self.rows
        ]

    def __repr__(self) -> str:
        places = f"Table: {self.workdir / 'sweep.csv'}", f"Plot: {self.workdir / 'sweep.svg'}"
        return "\n".join([tables.aligned(self._summary()), "", *places])

    def _repr_html_(self) -> str:
        return tables.html(self._summary())


def _plain(text: str) -> str:
    return text.replace("$", r"\$")
