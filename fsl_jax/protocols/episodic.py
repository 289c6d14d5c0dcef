"""The `episodic` protocol: train on some classes, then test on episodes of unseen ones.

It follows Basu et al., 2021, "On Hard Episodes in Meta-Learning": each shot count is reported
apart, with the mean accuracy of the model's own hardest episodes.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import files
from fsl_jax.data import episode_lists
from fsl_jax.errors import require
from fsl_jax.protocols import placement, workdir
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.recipe import Recipe
from fsl_jax.protocols.testing import Outcome, Testing
from fsl_jax.reports import html
from fsl_jax.reports.diagnosis import diagnose
from fsl_jax.reports.forgetting import count_forgetting
from fsl_jax.reports.results import Results


def run(config: ConfigDict, inputs: Inputs, folder: Path | None) -> Results:
    # Whatever can be wrong with the input fails here, before the workdir is touched.
    require(
        config.train.separately == "none" and not config.train.unlabeled,
        "train.separately and train.unlabeled belong to the CD-FSL protocols. Unset them, or use "
        "an experiment such as protonet_mini.",
    )
    recipe = Recipe(config, inputs)
    testing = Testing(config, recipe.model, inputs)
    folder, record = folder or recipe.default_workdir, recipe.record()
    with placement.opened(folder, record, testing.data_digests) as folder:
        outcomes = list(testing.run(recipe.weights(folder)))
        return _publish(config, outcomes, folder, record)


def _publish(
    config: ConfigDict, outcomes: list[Outcome], folder: Path, record: Mapping[str, Any]
) -> Results:
    evaluation, exported, listing = workdir.next_evaluation(folder), {}, None
    if config.eval.export_episodes:
        listing = evaluation / "episode_list.jsonl"
        exported[listing.name] = "".join(
            line for each in outcomes for line in episode_lists.to_lines(each.images, each.episodes)
        )
    probes = files.read_log(folder / "probes.jsonl") if config.train.probe_episodes else []
    results = Results(
        protocol="episodic",
        rows=[each.row for each in outcomes],
        episodes=[each.scores._asdict() for each in outcomes],
        workdir=folder,
        evaluation=evaluation,
        forgetting=count_forgetting(probes, **config.eval.forgetting),
        episode_list=listing,
    )
    diagnoses = [diagnose(each.images, each.episodes, *each.scores) for each in outcomes]
    page = html.render(results, record, diagnoses)
    workdir.file_evaluation(folder, record, {**results.files(), **exported, "report.html": page})
    return results
