"""Reads an evaluation back from its files."""

import csv
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.errors import UserError, require
from fsl_jax.files import read_log

_MEND = "Repeat that run's command to write it again."


class StoredRun(NamedTuple):
    """One evaluation.

    Attributes:
        folder: A workdir, or a folder under its `evals/`.
        seed: Of training.
        recipe: The other settings that decide the model and its learner.
        rows: Those of `results.json`, by data set and shot count.
        accuracies: For each row, those of its episodes.
        seconds: What training took, if that is recorded.
        test_seconds: For each row, what its episodes took, where that is recorded.
    """

    folder: Path
    seed: int
    recipe: dict[str, Any]
    rows: dict[tuple[str, int], dict[str, Any]]
    accuracies: dict[tuple[str, int], np.ndarray]
    seconds: float | None
    test_seconds: dict[tuple[str, int], float]


def read_run(folder: Path) -> StoredRun:
    require(
        not (folder / "lists").is_dir(),
        f"{folder} is an active or online run, and compare pairs few-shot episodes. Its "
        "results.json has a row for each run; runs with one seed share their initial sets.",
    )
    for name in ("results.json", "episodes.csv", "config.json"):
        require(
            (folder / name).is_file(),
            f"There is no {folder / name}. Name the workdir of a run that has finished.",
        )
    file = folder / "results.json"
    try:
        content = json.loads(file.read_bytes())
        require(content["format"] == 1, f"{file} was written by a newer fsl_jax. Upgrade.")
        rows = {
            (row["dataset"], row["shots"]): row for row in content["results"] if row["episodes"]
        }
        expected = {key: (row["episodes"], row["accuracy"]) for key, row in rows.items()}
        file = folder / "config.json"
        record = json.loads(file.read_bytes())
        config = record["config"]
        tested = {"learner": config["learner"], "seed": None}
        seed, recipe = config["seed"], record["training"] | tested
        file = folder / "episodes.csv"
        accuracies = _episode_accuracies(file)
        file = folder / "seconds.json"
        timed = json.loads(file.read_bytes()) if file.exists() else []
        test_seconds = {(row["dataset"], row["shots"]): row["seconds"] for row in timed}
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(
            f"{file} has been edited, or saved with other separators or headings ({cause}). {_MEND}"
        ) from None
    for key, (count, mean) in expected.items():
        found = accuracies.get(key, np.zeros(0))
        require(
            len(found) == count and math.isclose(found.mean(), mean, abs_tol=1e-6),
            f"{file} does not agree with results.json on {key[0]} {key[1]}-shot. {_MEND}",
        )
    workdir = folder.parents[1] if folder.parent.name == "evals" else folder
    stages = ("", "pretraining/", "models/*/", "models/*/pretraining/")
    logs = [read_log(file) for stage in stages for file in workdir.glob(f"{stage}metrics.jsonl")]
    seconds = sum(log[-1].get("seconds", 0) for log in logs if log) or None
    return StoredRun(folder, seed, recipe, rows, accuracies, seconds, test_seconds)


def _episode_accuracies(file: Path) -> dict[tuple[str, int], np.ndarray]:
    """By episode number, so that a file someone has sorted still pairs rightly."""
    found: dict[tuple[str, int], dict[int, float]] = {}
    with file.open(encoding="utf-8-sig", newline="") as stream:
        for line in csv.DictReader(stream):
            if any(line.values()):
                episodes = found.setdefault((line["dataset"], int(line["shots"])), {})
                episodes[int(line["episode"])] = float(line["accuracy"])
    return {key: np.array([each[i] for i in range(len(each))]) for key, each in found.items()}
