"""What training minimises, on one group: an episode or a flat batch."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax import losses
from fsl_jax.augment import Augmentation, to_float
from fsl_jax.backbones.layers import TRAINING
from fsl_jax.data.feeders import Batch
from fsl_jax.data.sampling import Shape
from fsl_jax.evaluation.episodes import split_episode
from fsl_jax.learners.base import (
    Learner,
    Tree,
    Variables,
    initialiser,
    splits_images,
    training_features,
)
from fsl_jax.learners.classifiers import CLASSIFIERS

Metrics = dict[str, Array]


class Objective(NamedTuple):
    """Pure functions that define a kind of training.

    Attributes:
        init: `(key, images)` gives the variables, `{"backbone": ..., "head": ...}`.
        loss: `(params, state, batch, key, progress)` gives the loss, and the new state and metrics.
            `params` and `state` are the variables as `split_variables` parts them, and `progress`
            is the share of the steps already taken.
        splits_images: Whether several devices can share one group.
    """

    init: Callable[[Array, Array], Variables]
    loss: Callable[[Tree, Tree, Batch, Array, Array], tuple[Array, tuple[Tree, Metrics]]]
    splits_images: bool = False


def split_variables(variables: Variables) -> tuple[Tree, Tree]:
    """The trained parameters, and the state: the backbone's running statistics."""
    state = dict(variables["backbone"])
    return {"backbone": state.pop("params", {}), "head": variables["head"]}, state


def join_variables(params: Tree, state: Tree) -> Variables:
    return {"backbone": {"params": params["backbone"], **state}, "head": params["head"]}


def episodic(
    learner: Learner, shape: Shape, augment: Augmentation, smoothing: float = 0.0
) -> Objective:
    """The cross-entropy of the queries after the learner has seen the support."""
    rehearse = learner.rehearse
    assert rehearse is not None

    def init(key: Array, images: Array) -> Variables:
        return learner.init(key, images, shape.ways)

    def loss(params: Tree, state: Tree, batch: Batch, key: Array, progress: Array) -> Tree:
        augment_key, learner_key, dropout_key = jax.random.split(key, 3)
        images = augment(to_float(batch.images), augment_key)
        support, queries, answers = split_episode(images, batch.labels, shape)
        variables = _in_training(params, state, dropout_key, progress)
        log_probabilities, state, surrogate = rehearse(variables, support, queries, learner_key)
        value = losses.cross_entropy(log_probabilities, answers, smoothing=smoothing)
        if surrogate is not None:
            value = lax.stop_gradient(value) + (surrogate - lax.stop_gradient(surrogate))
        return value, (state, {"accuracy": losses.accuracy(log_probabilities, answers)})

    return Objective(init, loss, learner.splits_images)


def supervised(
    backbone: nn.Module,
    classes: int,
    bsr: float,
    augment: Augmentation,
    smoothing: float = 0.0,
    classifier: str = "linear",
) -> Objective:
    """The cross-entropy of a classifier over all training classes, plus `bsr` times BSR.

    BSR is from Liu et al., 2020, "Feature Transformation Ensemble Model with Batch Spectral
    Regularization for Cross-Domain Few-Shot Classification". It is a sum over the batch, so its
    strength grows with the batch size.
    """
    init_head, classify = CLASSIFIERS[classifier]

    def init(key: Array, images: Array) -> Variables:
        return initialiser(backbone, init_head)(key, images, classes)

    def loss(params: Tree, state: Tree, batch: Batch, key: Array, progress: Array) -> Tree:
        augment_key, dropout_key = jax.random.split(key)
        images = augment(to_float(batch.images), augment_key)
        collections = _in_training(params, state, dropout_key, progress)["backbone"]
        features, state = training_features(
            backbone, collections, images, jnp.ones(len(images), bool)
        )
        log_probabilities = classify(params["head"], features)
        total = losses.cross_entropy(log_probabilities, batch.labels, smoothing=smoothing)
        total += bsr * losses.batch_spectral_penalty(features)
        return total, (state, {"accuracy": losses.accuracy(log_probabilities, batch.labels)})

    return Objective(init, loss, splits_images(backbone))


def _in_training(params: Tree, state: Tree, key: Array, progress: Array) -> Variables:
    return join_variables(params, {**state, TRAINING: {"key": key, "progress": progress}})
