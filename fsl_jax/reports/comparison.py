"""Paired differences between runs that were tested on the same episodes."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax import remote
from fsl_jax.errors import look_up, require
from fsl_jax.reports import statistics, tables
from fsl_jax.reports.stored import StoredRun, read_run

Task = tuple[str, int]  # A data set and a shot count.


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Printing it shows the table.

    Attributes:
        rows: One for each task and run, with accuracies as fractions; as in the CSV form.
    """

    rows: list[dict[str, Any]]

    def text(self, form: str = "markdown") -> str:
        """The table as `markdown`, `csv` or `latex`."""
        writers = {
            "markdown": tables.markdown,
            "csv": tables.comma_separated,
            "latex": tables.latex,
        }
        write = look_up("format", form, writers)
        if write is tables.comma_separated:
            return write(self.rows)
        cells = list(map(_cells, self.rows))
        filled = [heading for heading in cells[0] if any(row[heading] for row in cells)]
        return write([{heading: row[heading] for heading in filled} for row in cells])

    def __repr__(self) -> str:
        return self.text()

    def _repr_markdown_(self) -> str:
        return self.text()


def compare(workdirs: Sequence[str | os.PathLike[str]]) -> Comparison:
    """Compares each run, task by task, with the first one that has the task.

    CD-FSL runs are also compared on the mean of the cells that they all have.

    Args:
        workdirs: Each is a workdir or a folder under its `evals/`, optionally after `NAME=`. Runs
            with one name, or that differ only in their seed, are averaged.

    Raises:
        UserError: If two runs were tested on different episodes, or share no task.
    """
    require(
        not isinstance(workdirs, str | os.PathLike) and len(workdirs) >= 2,
        "Name two or more workdirs to compare.",
    )
    groups = _groups([os.fspath(each) for each in workdirs])
    runs = [run for group in groups.values() for run in group]
    for run in runs:
        require(
            any(run.rows.keys() & other.rows.keys() for other in runs if other is not run),
            f"{run.folder} shares no data set and shot count with another run. Evaluate it again "
            "with their data.name and eval.shots.",
        )
    rows = []
    for task in dict.fromkeys(task for run in runs for task in run.rows):
        _require_same_episodes(task, [run for run in runs if task in run.rows])
        tested = {
            name: [run for run in group if task in run.rows] for name, group in groups.items()
        }
        tested = {name: group for name, group in tested.items() if group}
        baseline = next(iter(tested))
        rows += [_row([task], name, baseline, tested) for name in tested]
    shared = [task for task in runs[0].rows if all(task in run.rows for run in runs)]
    cells = [run.rows[task] for run in runs for task in shared]
    is_cdfsl = all("track" in row for row in cells)
    if is_cdfsl and len(shared) > 1 and len({row["episodes"] for row in cells}) == 1:
        rows += [_row(shared, name, next(iter(groups)), groups) for name in groups]
    return Comparison(rows)


def _groups(arguments: list[str]) -> dict[str, list[StoredRun]]:
    groups: dict[str, list[StoredRun]] = {}
    unnamed: list[str] = []
    seen = set()
    for argument in arguments:
        name, equals, path = argument.partition("=")
        is_named = name and equals and not Path(argument).exists()
        run = read_run(remote.local(path if is_named else argument))
        require(run.folder.resolve() not in seen, f"{run.folder} is named twice. Name it once.")
        seen.add(run.folder.resolve())
        if not is_named:
            name = next((each for each in unnamed if _is_new_seed(run, groups[each])), argument)
            unnamed.append(name)
        groups.setdefault(name, []).append(run)
    return groups


def _is_new_seed(run: StoredRun, group: list[StoredRun]) -> bool:
    return all(_is_alike(run.recipe, each.recipe) and run.seed != each.seed for each in group)


def _is_alike(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """A switch that is newer than a run was off in it."""
    return all(first.get(key, False) == second.get(key, False) for key in {*first, *second})


def _require_same_episodes(task: Task, runs: list[StoredRun]) -> None:
    first, *others = runs
    require(
        first.rows[task]["episodes"] > 1,
        f"{first.folder} was tested on one episode, which gives no interval. Raise eval.episodes.",
    )
    for run in others:
        prints = [each.rows[task]["fingerprint"] for each in (first, run)]
        require(
            prints[0] == prints[1],
            f"{first.folder} and {run.folder} were tested on different {task[0]} {task[1]}-shot "
            f"episodes (fingerprints {prints[0]} and {prints[1]}), so they cannot be paired. "
            "Evaluate both on the same data with the same eval settings. Searched supports differ "
            "between backbones: export one run's episodes, and name them in eval.episode_list.",
        )


def _row(
    tasks: list[Task], name: str, baseline: str, tested: dict[str, list[StoredRun]]
) -> dict[str, Any]:
    """Several tasks are averaged episode by episode, and then have no hard tail."""

    def accuracies(run: StoredRun) -> np.ndarray:
        return np.mean([run.accuracies[task] for task in tasks], axis=0)

    runs, task = tested[name], tasks[0]
    ours, theirs = (np.stack(list(map(accuracies, tested[n]))) for n in (name, baseline))
    means, tails = ours.mean(1), statistics.hard_accuracy(ours)
    seconds = [run.seconds for run in runs if run.seconds is not None]
    timed = [sum(map(run.test_seconds.__getitem__, tasks)) for run in runs if run.test_seconds]
    differences = statistics.paired_differences(ours, theirs)
    row = {
        **{key: runs[0].rows[task][key] for key in ("dataset", "ways", "shots", "episodes")},
        "run": name,
        "baseline": baseline,
        "seeds": len(runs),
        "transductive": any(run.rows[task]["transductive"] for run in runs),
        "accuracy": float(means.mean()),
        "ci95": statistics.half_width(ours.mean(0)),
        "hard_accuracy": float(tails.mean()),
        "seed_deviation": float(means.std(ddof=1)) if len(runs) > 1 else None,
        "hard_seed_deviation": float(tails.std(ddof=1)) if len(runs) > 1 else None,
        **(dict.fromkeys(differences) if name == baseline else differences),
        "training_seconds": float(np.mean(seconds)) if seconds else None,
        "test_seconds": float(np.mean(timed)) if timed else None,
    }
    if len(tasks) > 1:
        row |= {key: None for key in row if key.startswith("hard_")}
        row |= {"dataset": f"mean of {len(tasks)} cells", "shots": None}
    return row


def _cells(row: dict[str, Any]) -> dict[str, str]:
    def difference(key: str) -> str:
        if row[key] is None:
            return ""
        value, low, high = (100 * row[f"{key}{end}"] for end in ("", "_low", "_high"))
        return f"{value:+z.2f} [{low:+z.2f}, {high:+z.2f}]"

    def percent(key: str) -> str:
        return "" if row[key] is None else f"{100 * row[key]:.2f}"

    def seconds(key: str) -> str:
        return "" if row[key] is None else f"{row[key]:.0f}"

    return {
        "Task": row["dataset"] + f" {row['ways']}-way {row['shots']}-shot" * bool(row["shots"]),
        "Run": row["run"] + " (transductive)" * row["transductive"],
        "Seeds": str(row["seeds"]) if row["seeds"] > 1 else "",
        "Accuracy (%)": f"{percent('accuracy')} ± {percent('ci95')}",
        "Seed SD": percent("seed_deviation"),
        "Difference": difference("difference"),
        "Hardest 3%": percent("hard_accuracy"),
        "Hardest, seed SD": percent("hard_seed_deviation"),
        "Hardest, difference": difference("hard_difference"),
        "Training (s)": seconds("training_seconds"),
        "Test (s)": seconds("test_seconds"),
    }
