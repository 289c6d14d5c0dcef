"""What a run returns, and its forms as a table and as files."""

import csv
import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.files import to_json


@dataclasses.dataclass(frozen=True)
class Results:
    """One evaluation. Printing it shows the table.

    Attributes:
        protocol: Its name.
        rows: As in `results.json`: one for each data set and shot count.
        episodes: For each row, the `accuracy` and `loss` of every episode.
        workdir: Where the files are.
    """

    protocol: str
    rows: list[dict[str, Any]]
    episodes: list[dict[str, np.ndarray]]
    workdir: Path

    def table(self) -> list[dict[str, str]]:
        """The rows as text for a reader, by column heading."""
        return [_cells(row) for row in self.rows]

    def notes(self) -> list[str]:
        """What a reader must know about the data, and about comparing with published figures."""
        notes = []
        for row in self.rows:
            if row["note"]:
                notes.append(f"{row['dataset']} is {row['note']}.")
            if row["reason"]:
                has_all = all(
                    o["reason"] == row["reason"]
                    for o in self.rows
                    if o["dataset"] == row["dataset"]
                )
                subject = row["dataset"] if has_all else f"{row['dataset']} {row['shots']}-shot"
                notes.append(
                    f"{subject} is not comparable with published figures: {row['reason']}."
                )
        return list(dict.fromkeys(notes))

    def files(self) -> dict[str, str]:
        """The text of `results.json` and `episodes.csv`."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["dataset", "shots", "episode", "accuracy", "loss"])
        for row, scores in zip(self.rows, self.episodes, strict=True):
            pairs = zip(scores["accuracy"].tolist(), scores["loss"].tolist(), strict=True)
            writer.writerows(
                [row["dataset"], row["shots"], i, *pair] for i, pair in enumerate(pairs)
            )
        content = {"format": 1, "protocol": self.protocol, "results": self.rows}
        return {"results.json": to_json(content), "episodes.csv": text.getvalue()}

    def __repr__(self) -> str:
        table = self.table()
        lines = [list(table[0]), *(list(row.values()) for row in table)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*text, "", *self.notes(), f"Report: {self.workdir / 'report.html'}"])


def _cells(row: dict[str, Any]) -> dict[str, str]:
    cells = {
        "Data set": row["dataset"],
        "Task": f"{row['ways']}-way {row['shots']}-shot",
        "Episodes": f"{row['episodes']:,}",
        "Accuracy (%)": f"{100 * row['accuracy']:.2f} ± {100 * row['ci95']:.2f}",
        f"Hardest {row['hard_count']:,}": f"{100 * row['hard_accuracy']:.2f}",
    }
    if "untrained_accuracy" in row:
        cells["Untrained"] = f"{100 * row['untrained_accuracy']:.2f}"
    return cells | {"Inference": "transductive" if row["transductive"] else "inductive"}
