"""The `episodic` protocol: train on some classes, then test on episodes of unseen ones.

It follows Basu et al., 2021, "On Hard Episodes in Meta-Learning": each shot count is reported
apart, with the mean accuracy of the model's own hardest episodes.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from ml_collections import ConfigDict

from fsl_jax.config import identity
from fsl_jax.data import catalog
from fsl_jax.data.image_set import ImageSet
from fsl_jax.data.sampling import EpisodeSampler, Shape, fingerprint
from fsl_jax.evaluation.episodes import Episodes, Evaluator, Scores
from fsl_jax.learners.base import Variables
from fsl_jax.parallel import Resources
from fsl_jax.protocols import weights, workdir
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.model import Model, build_model
from fsl_jax.protocols.source_training import SourceTraining
from fsl_jax.reports import html, statistics
from fsl_jax.reports.results import Results


class _Test(NamedTuple):
    images: ImageSet
    episode_lists: list[Episodes]


def run(config: ConfigDict, inputs: Inputs, folder: Path | None) -> Results:
    # Whatever can be wrong with the input fails here, before the workdir is touched.
    model = build_model(config)
    names = dict.fromkeys((config.data.name, *config.eval.datasets))
    tests = [_draw_test(config, inputs.load(name, "test", model.image_shape[2])) for name in names]
    training = SourceTraining(config, model, inputs) if config.train.steps else None

    settings = identity.training_settings(config, trains_learner=bool(model.training_learner))
    folder = folder or Path("runs", identity.default_workdir_name(config, settings))
    if training:
        settings |= training.data_digests
    if model.pretrained:
        settings["backbone.weights"] = f"digest {model.pretrained.digest}"
    record = workdir.make_record(identity.in_use(config), settings)

    with workdir.claim(folder, record):
        if training and not (folder / weights.FILE_NAME).exists():
            weights.save_weights(folder, training.run(folder))
        trained = weights.load_weights(folder) if training else None
        rows, episodes = [], []
        for test in tests:
            for row, scores in _evaluate(config, model, trained, test):
                rows.append(row)
                episodes.append(scores._asdict())
        results = Results("episodic", rows, episodes, folder)
        page = html.render(results, record)
        workdir.file_evaluation(folder, record, {**results.files(), "report.html": page})
    return results


def _draw_test(config: ConfigDict, images: ImageSet) -> _Test:
    shapes = [Shape(config.eval.ways, shots, config.eval.queries) for shots in config.eval.shots]
    samplers = [EpisodeSampler(images, shape, config.eval.seed, "test") for shape in shapes]
    numbers = np.arange(config.eval.episodes)
    return _Test(images, [Episodes(sample.shape, sample(numbers)) for sample in samplers])


def _evaluate(
    config: ConfigDict, model: Model, trained: weights.Weights | None, test: _Test
) -> Iterator[tuple[dict[str, Any], Scores]]:
    """A row of results, and each episode's scores, for every shot count."""
    images, learner = test.images, model.learner

    def init(key: Array, blank: Array) -> Variables:
        return learner.init(key, blank, config.eval.ways)

    variables = model.initialise(init, config.seed, trained.variables if trained else {})
    resources = Resources(**config.resources)
    evaluate = Evaluator(
        learner, variables, images.images, test.episode_lists, config.seed, resources
    )
    all_scores = evaluate(variables, f"Testing on {images.name}")
    before = None
    if config.eval.untrained:
        before = evaluate(model.initialise(init, config.seed, {}), "Testing before training")

    for number, ((shape, draw), scores) in enumerate(
        zip(test.episode_lists, all_scores, strict=True)
    ):
        reasons = _departures(images, shape, len(draw.indices), trained or model.pretrained)
        row = {
            "dataset": images.name,
            **shape._asdict(),
            **statistics.summarise(scores.accuracy),
            "loss": float(scores.loss.mean()),
            "learner": config.learner.name,
            "backbone": config.backbone.name,
            "transductive": learner.transductive,
            "train_shots": config.train.shots if model.training_learner else None,
            "selected_step": trained.step if trained else 0,
            "comparable": not reasons,
            "reason": "; ".join(reasons) or None,
            "note": catalog.describe(images.name).note or None,
            "fingerprint": fingerprint(images, draw),
            "data_digest": images.digest,
        }
        if before:
            row["untrained_accuracy"] = float(before[number].accuracy.mean())
        yield row, scores


def _departures(
    images: ImageSet, shape: Shape, count: int, trained: weights.Weights | None
) -> list[str]:
    """Why a result is not comparable with published ones; empty if it is."""
    reasons = catalog.departures(images)
    seen = trained.seen if trained else {}
    if leaked := set(images.classes).intersection(name for each in seen.values() for name in each):
        reasons.append(f"the backbone has seen {len(leaked)} of the test classes")
    if not catalog.describe(images.name).benchmark:
        return reasons
    if trained:
        reasons += [f"the backbone was trained on {name}" for name in seen if name != images.name]
        reasons += trained.departures
    if shape.ways not in (5, 20) or shape.shots not in (1, 5) or shape.queries != 15:
        reasons.append("published episodes have 5 or 20 ways, 1 or 5 shots and 15 queries")
    if count < 1000:
        reasons.append(f"{count} episodes, not 1,000")
    return list(dict.fromkeys(reasons))
