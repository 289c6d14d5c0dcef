"""Trains a model on a data set's training classes, and selects it on the validation classes."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fsl_jax.augment import Augmentation
from fsl_jax.config.identity import in_use
from fsl_jax.data import catalog
from fsl_jax.data.image_set import ImageSet, gathered
from fsl_jax.data.sampling import BatchSampler, Draw, Episodes, EpisodeSampler, Shape
from fsl_jax.evaluation.episodes import Evaluator
from fsl_jax.learners.base import Variables
from fsl_jax.parallel import Resources
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.model import Model, by_member
from fsl_jax.protocols.weights import Weights, unlabeled_name
from fsl_jax.training import mining, objectives
from fsl_jax.training.contrastive import contrastive
from fsl_jax.training.multi_head import multi_head, with_classes, without_source_heads
from fsl_jax.training.optimizers import make_optimizer

_VALIDATION_QUERIES = 15


def make_objective(config: ConfigDict, model: Model, classes: int) -> objectives.Objective:
    """The loss that the settings describe, for training data with so many `classes`."""
    train, learner = config.train, model.training_learner
    augments = [
        Augmentation(**{**train.augment, **each}) for each in by_member(config, train.variants)
    ]
    shape, smoothing = Shape(train.ways, train.shots, train.queries), train.label_smoothing
    if train.objective == "contrastive":
        return contrastive(model.backbone, augments[0])
    if not learner:
        classifier = model.learner.classifier
        return objectives.supervised(
            model.backbone, classes, train.bsr, augments, smoothing, classifier
        )
    if train.objective == "multi_head":
        objective = multi_head(
            learner, model.backbone, shape, augments[0], classes, train.head_weights
        )
    else:
        objective = objectives.episodic(learner, shape, augments[0], smoothing)
    if train.mining == "none":
        return objective
    return mining.mined(objective, train.easy_share if train.mining == "curriculum" else 0.0)


class SourceTraining:
    """Making one loads the data and checks that the episodes fit it; `run` does the work.

    `unlabeled` images join the training images, and suit only a contrastive objective.
    """

    def __init__(
        self, config: ConfigDict, model: Model, inputs: Inputs, unlabeled: ImageSet | None = None
    ) -> None:
        self._config, self._model, self._unlabeled = config, model, unlabeled
        train = config.train
        splits = ("train", "val") if train.validation_episodes else ("train",)
        self._data = {split: inputs.load(config.data.name, split) for split in splits}
        self._images = images = _with_unlabeled(self._data["train"], unlabeled)
        self._objective = make_objective(config, model, len(images.classes))
        self._sample: Callable[[np.ndarray], Draw]
        if model.training_learner:
            shape = Shape(train.ways, train.shots, train.queries)
            keys = "train.ways", "train.shots or train.queries"
            self._sample = EpisodeSampler(images, shape, config.seed, "training", keys)
            if train.objective == "multi_head":
                self._sample = with_classes(self._sample, images, train.ways)
            if train.mining != "none":
                self._sample = mining.candidate_sampler(self._sample, train.candidates)
        else:
            self._sample = BatchSampler(images, train.batch_size, config.seed)
        self._fixed_episodes = {
            split: self._draw(self._data[split], purpose, count)
            for split, purpose, count in (
                ("val", "validation", train.validation_episodes),
                ("train", "probes", train.probe_episodes),
            )
            if count
        }

    @property
    def data_digests(self) -> dict[str, str]:
        sets = self._data | ({"unlabelled": self._unlabeled} if self._unlabeled else {})
        return {
            f"the {split} data": f"{len(images.images):,} images with digest {images.digest}"
            for split, images in sets.items()
        }

    def run(self, workdir: Path, start: Weights | None) -> Weights:
        """Trains on from the backbone of `start`, if there is one."""
        from fsl_jax.training import loop  # Evaluation alone need not wait for Orbax's import.

        config, model, train = self._config, self._model, self._config.train
        resources = Resources(**config.resources)
        known = {"backbone": start.variables["backbone"]} if start else {}
        variables = model.initialise(self._objective.init, config.seed, known)
        job = loop.Job(
            objective=self._objective,
            optimizer=make_optimizer(train.steps, **train.optimizer),
            images=self._images.images,
            sample=self._sample,
            groups=train.episodes_per_step if model.training_learner else 1,
            steps=train.steps,
            seed=config.seed,
            validate=self._validator(variables, resources),
            probe=self._prober(variables, resources),
            validate_every=train.validate_every,
            checkpoint_every=train.checkpoint_every,
            log_every=train.log_every,
        )
        best = loop.train(job, variables, workdir, resources)
        kept = {"backbone": best.variables["backbone"]}
        if model.training_learner:
            kept["head"] = without_source_heads(best.variables["head"])
        return self._with_provenance(kept, int(best.step), start)

    def _draw(self, images: ImageSet, purpose: str, count: int) -> Episodes:
        """Their shape comes from `train` alone, so that no test setting can affect selection."""
        train, learner = self._config.train, self._model.training_learner
        ways = (
            train.ways if learner and learner.fixed_ways else min(train.ways, train.validation_ways)
        )
        shots = train.validation_shots or train.shots
        queries = int(np.clip(images.class_sizes.min() - shots, 1, _VALIDATION_QUERIES))
        shape = Shape(ways, shots, queries)
        keys = (
            "train.validation_ways" if ways < train.ways else "train.ways",
            "train.validation_shots" if train.validation_shots else "train.shots",
        )
        return EpisodeSampler(images, shape, self._config.seed, purpose, keys).first(count)

    def _evaluator(self, split: str, like: Variables, resources: Resources) -> Evaluator | None:
        if split not in self._fixed_episodes:
            return None
        learner = self._model.training_learner or self._model.prototypes
        images, episodes = self._data[split].images, self._fixed_episodes[split]
        return Evaluator(learner, like, images, [episodes], self._config.seed, resources)

    def _validator(
        self, like: Variables, resources: Resources
    ) -> Callable[[Variables], float] | None:
        if not (evaluate := self._evaluator("val", like, resources)):
            return None
        return lambda variables: float(evaluate(variables, "Validating")[0].accuracy.mean())

    def _prober(
        self, like: Variables, resources: Resources
    ) -> Callable[[Variables], dict[str, list[float]]] | None:
        """Scores fixed episodes of the training classes, to show which are forgotten."""
        if not (evaluate := self._evaluator("train", like, resources)):
            return None

        def probe(variables: Variables) -> dict[str, list[float]]:
            (scores,) = evaluate(variables, "Probing")
            return {"accuracy": scores.accuracy.tolist(), "loss": scores.loss.round(5).tolist()}

        return probe

    def _with_provenance(self, variables: Variables, step: int, start: Weights | None) -> Weights:
        name = self._config.data.name
        seen, departures = (dict(start.seen), start.departures) if start else ({}, [])
        if self._unlabeled:
            seen[unlabeled_name(self._unlabeled.name)] = []
            departures = [*departures, *self._unlabeled.departures]
        for images in self._data.values():
            seen[name] = sorted({*seen.get(name, ()), *images.classes})
            departures = [*departures, *catalog.content_departures(images)]
        backbone = in_use(self._config)["backbone"]
        del backbone["weights"]
        train, episodic = self._config.train, {}
        if self._model.training_learner:
            episodic = {
                "learner": self._config.learner.name,
                "shots": train.shots,
                "mining": train.mining,
            }
        shape = list(self._model.image_shape)
        return Weights(
            variables,
            backbone,
            shape,
            episodic,
            step,
            seen,
            departures,
            start.framing if start else None,
        )


def _with_unlabeled(images: ImageSet, unlabeled: ImageSet | None) -> ImageSet:
    if not unlabeled:
        return images
    pixels = gathered(*((each.images, np.arange(len(each.images))) for each in (images, unlabeled)))
    return dataclasses.replace(images, images=pixels, classes=images.classes | unlabeled.classes)
