"""What a run returns, and its forms as a table and as files."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.files import to_json
from fsl_jax.reports import leaderboard
from fsl_jax.reports.tables import aligned, comma_separated, html


@dataclasses.dataclass(frozen=True)
class Results:
    """One evaluation. Printing it shows the table.

    Attributes:
        protocol: Its name.
        rows: As in `results.json`: one for each data set and shot count.
        episodes: For each row, the `accuracy`, `loss` and `predictions` of every episode.
        workdir: Where the files are.
        evaluation: The folder under its `evals/` that keeps them when it is evaluated again.
        forgetting: As in `results.json`; empty if training had no probe episodes.
        episode_list: Where the episodes were exported, if they were.
        summary: As in `results.json`: CD-FSL's mean, and whether it is the benchmark score.
    """

    protocol: str
    rows: list[dict[str, Any]]
    episodes: list[dict[str, np.ndarray]]
    workdir: Path
    evaluation: Path
    forgetting: list[dict[str, Any]]
    episode_list: Path | None
    summary: dict[str, Any] | None = None

    def table(self) -> list[dict[str, str]]:
        """The rows as text for a reader, by column heading."""
        return [_cells(row) for row in self.rows]

    def notes(self) -> list[str]:
        """What a reader must know about the data, and about comparing with published figures."""
        notes = []
        for row in self.rows:
            if row["note"]:
                notes.append(f"{row['dataset']} is {row['note']}.")
            cell = f"{row['dataset']} {row['shots']}-shot"
            if row.get("left_out"):
                notes.append(f"{cell} leaves out, as too small: {', '.join(row['left_out'])}.")
            if row.get("unlabeled_overlap"):
                notes.append(
                    f"{row['unlabeled_overlap']:,} of the {row['unlabeled']:,} unlabelled images "
                    f"of {row['dataset']} can also be drawn into its episodes."
                )
            if row["accuracy"] is None:
                notes.append(f"{cell} is missing: {row['reason']}.")
            elif row["reason"]:
                has_all = all(
                    o["reason"] == row["reason"]
                    for o in self.rows
                    if o["dataset"] == row["dataset"] and o["accuracy"] is not None
                )
                subject = row["dataset"] if has_all else cell
                notes.append(
                    f"{subject} is not comparable with published figures: {row['reason']}."
                )
        return list(dict.fromkeys(notes))

    def files(self) -> dict[str, str]:
        """The text of `results.json` and `episodes.csv`."""
        lines = [
            {
                "dataset": row["dataset"],
                "shots": row["shots"],
                "episode": i,
                "accuracy": a,
                "loss": b,
            }
            for row, scores in zip(self.rows, self.episodes, strict=True)
            for i, (a, b) in enumerate(np.stack([scores["accuracy"], scores["loss"]], 1).tolist())
        ]
        content = {"format": 1, "protocol": self.protocol, "results": self.rows}
        if self.summary:
            content["summary"] = self.summary
        if self.forgetting:
            content["forgetting"] = self.forgetting
        return {"results.json": to_json(content), "episodes.csv": comma_separated(lines)}

    def _repr_html_(self) -> str:
        verdict = [leaderboard.verdict(self.summary)] if self.summary else []
        return html(
            self.table(), [*verdict, *self.notes(), f"Report: {self.workdir / 'report.html'}"]
        )

    def __repr__(self) -> str:
        text = [aligned(self.table())]
        if self.summary:
            text += [
                "",
                aligned(leaderboard.table(self.summary)),
                "",
                leaderboard.verdict(self.summary),
            ]
        places = ["Model: {learner} on {backbone}".format_map(self.rows[0])]
        places += [f"Episode list: {self.episode_list}"] if self.episode_list else []
        places += [f"Submission: {self.workdir / 'submission'}"] if self.summary else []
        places.append(f"Kept in: {self.evaluation}")
        places.append(f"Report: {self.workdir / 'report.html'}")
        return "\n".join([*text, "", *self.notes(), *places])


def _cells(row: dict[str, Any]) -> dict[str, str]:
    cells = {
        "Data set": row["dataset"],
        "Task": f"{row['ways']}-way {row['shots']}-shot",
        "Episodes": f"{row['episodes']:,}",
        "Accuracy (%)": leaderboard.percent(row),
        "Hardest 3%": f"{100 * row['hard_accuracy']:.2f}" if row["episodes"] else "",
    }
    if row["train_shots"]:
        cells["Trained at"] = f"{row['train_shots']}-shot"
    if "untrained_accuracy" in row:
        cells["Untrained"] = f"{100 * row['untrained_accuracy']:.2f}"
    return cells | {"Inference": "transductive" if row["transductive"] else "inductive"}
