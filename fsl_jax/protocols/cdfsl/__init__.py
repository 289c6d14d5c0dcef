"""The `cdfsl` and `cdfsl_unlabeled` protocols: Tracks 1 and 2 of the CD-FSL challenge.

A model is trained on one source and tested on four distant targets (Guo et al., 2020, "A Broader
Study of Cross-Domain Few-Shot Learning"). A cell is one target at one shot count.
"""

import itertools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fsl_jax import files
from fsl_jax.data import catalog, episode_lists
from fsl_jax.data.targets import TARGETS
from fsl_jax.errors import require
from fsl_jax.protocols import placement, workdir
from fsl_jax.protocols.cdfsl import forecast, submission
from fsl_jax.protocols.cdfsl.cells import Cell, TargetData
from fsl_jax.protocols.cdfsl.models import Models
from fsl_jax.protocols.cdfsl.rules import departures
from fsl_jax.protocols.cdfsl.scoring import Outcome, score_cells
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.subject import Subject
from fsl_jax.protocols.weights import Weights
from fsl_jax.reports import html, leaderboard, statistics
from fsl_jax.reports.diagnosis import diagnose
from fsl_jax.reports.forgetting import count_forgetting
from fsl_jax.reports.results import Results


def run(config: ConfigDict, inputs: Inputs, folder: Path | None) -> Results:
    # Whatever can be wrong with the input fails here, before the workdir is touched.
    _check(config)
    config.eval.datasets = tuple(dict.fromkeys(config.eval.datasets or TARGETS))
    if config.train.steps:
        catalog.find(config.data.name, "train", inputs.location(config.data.name))
    targets = [TargetData(name, config, inputs) for name in config.eval.datasets]
    cells = [target.cell(shots) for target in targets for shots in config.eval.shots]
    filled = [cell for cell in cells if not cell.missing]
    require(filled, f"No cell can be filled: in {cells[0]}, {cells[0].missing}. Lower eval.shots.")
    models = Models(config, inputs, filled)
    folder = folder or models.default_workdir
    print(forecast.describe(models, folder), file=sys.stderr, flush=True)
    for cell in filled:
        cell.decode()
    record, rows = models.record(), {}
    outcomes: dict[Cell, Outcome] = {}
    subjects = {
        key: Subject(each.config, each.model, inputs) for key, each in models.recipes.items()
    }

    with placement.opened(folder, record, [cell.data_digest for cell in filled]) as folder:
        trained = {key: models.weights(key, folder) for key in models.recipes}
        for key, recipe in models.recipes.items():
            variables = subjects[key].variables(trained[key])
            for _, group in itertools.groupby(models.cells[key], lambda cell: cell.target):
                outcomes |= score_cells(
                    recipe, variables, list(group), folder / "scores", inputs.feature_cache
                )
        for cell in cells:
            key = models.key(cell) if cell in outcomes else next(iter(trained))
            rows[cell] = _row(config, cell, outcomes.get(cell), subjects[key], trained[key])
        results = _publish(config, rows, outcomes, folder, record)
        submission.write(folder / "submission", config, results, trained)
        return results


def _check(config: ConfigDict) -> None:
    settings = config.eval
    for key, is_set in {
        "eval.support": settings.support != "random",
        "eval.episode_list": settings.episode_list,
        "eval.untrained": settings.untrained,
    }.items():
        require(not is_set, f"{key} belongs to the episodic protocol. Leave it at its default.")
    require(
        not config.train.unlabeled
        or (config.protocol == "cdfsl_unlabeled" and config.train.separately == "target"),
        "train.unlabeled needs --protocol=cdfsl_unlabeled and train.separately=target. For "
        "Track 1, use the experiment cdfsl_self_supervised.",
    )


def _row(
    config: ConfigDict,
    cell: Cell,
    outcome: Outcome | None,
    subject: Subject,
    weights: Weights | None,
) -> dict[str, Any]:
    target = cell.target
    scores = statistics.summarise(*outcome.scores[:2]) if outcome else statistics.NO_EPISODES
    reasons = departures(config, cell, weights) if outcome else [cell.missing]
    return {
        "dataset": target.name,
        **cell.shape._asdict(),
        **scores,
        "track": leaderboard.TRACKS[config.protocol],
        "left_out": cell.left_out,
        "unlabeled": target.unlabeled_count,
        "unlabeled_overlap": target.overlap,
        "dirichlet": config.eval.dirichlet or None,
        **subject.description(weights, reasons),
        "note": catalog.describe(target.name).note or None,
        "fingerprint": cell.fingerprint if outcome else None,
        "data_digest": cell.data_digest if outcome else None,
        "data_form": target.images.form or None,
        "data_complete": target.is_complete,
    }


def _publish(
    config: ConfigDict,
    rows: Mapping[Cell, dict[str, Any]],
    outcomes: Mapping[Cell, Outcome],
    folder: Path,
    record: Mapping[str, Any],
) -> Results:
    scored = {cell: outcomes[cell] for cell in rows if cell in outcomes}
    evaluation, listing = workdir.next_evaluation(folder), None
    seconds = [
        {"dataset": cell.target.name, "shots": cell.shape.shots, "seconds": each.seconds}
        for cell, each in scored.items()
    ]
    contents = {"seconds.json": files.to_json(seconds)}
    if config.eval.export_episodes:
        listing = evaluation / "episode_list.jsonl"
        lines = (episode_lists.to_lines(cell.target.images, cell.episodes) for cell in scored)
        contents[listing.name] = "".join(itertools.chain.from_iterable(lines))
    accuracies = [each.scores.accuracy for each in scored.values()]
    nothing = dict.fromkeys(("accuracy", "loss", "predictions"), np.zeros(0))
    results = Results(
        protocol=config.protocol,
        rows=list(rows.values()),
        episodes=[scored[cell].scores._asdict() if cell in scored else nothing for cell in rows],
        workdir=folder,
        evaluation=evaluation,
        forgetting=count_forgetting(
            files.read_log(folder / "probes.jsonl"), **config.eval.forgetting
        ),
        episode_list=listing,
        summary=leaderboard.summarise(list(rows.values()), accuracies),
    )
    diagnoses = [diagnose(c.target.images, c.episodes, *each.scores) for c, each in scored.items()]
    contents |= {**results.files(), "report.html": html.render(results, record, diagnoses)}
    workdir.file_evaluation(folder, record, contents)
    return results
