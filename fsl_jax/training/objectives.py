"""What training minimises, on one group: an episode or a flat batch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax import losses
from fsl_jax.augment import Augmentation, to_float
from fsl_jax.backbones.ensemble import (
    join_members,
    map_members,
    member_keys,
    members_of,
    split_members,
)
from fsl_jax.backbones.layers import TRAINING
from fsl_jax.data.feeders import Batch
from fsl_jax.data.sampling import Shape
from fsl_jax.evaluation.episodes import split_episode
from fsl_jax.learners.base import (
    Learner,
    Rehearsal,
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

    def init(key: Array, images: Array) -> Variables:
        return learner.init(key, images, shape.ways)

    def loss(params: Tree, state: Tree, batch: Batch, key: Array, progress: Array) -> Tree:
        outcome, answers = rehearsed(learner, shape, augment, params, state, batch, key, progress)
        log_probabilities, state, surrogate, _ = outcome
        value = losses.cross_entropy(log_probabilities, answers, smoothing=smoothing)
        if surrogate is not None:
            value = lax.stop_gradient(value) + (surrogate - lax.stop_gradient(surrogate))
        return value, (state, {"accuracy": losses.accuracy(log_probabilities, answers)})

    return Objective(init, loss, learner.splits_images)


def rehearsed(
    learner: Learner,
    shape: Shape,
    augment: Augmentation,
    params: Tree,
    state: Tree,
    batch: Batch,
    key: Array,
    progress: Array,
) -> tuple[Rehearsal, Array]:
    """What the learner makes of one training episode, and the labels of its queries."""
    assert learner.rehearse is not None
    augment_key, learner_key, dropout_key = jax.random.split(key, 3)
    images = augment(to_float(batch.images), augment_key)
    support, queries, answers = split_episode(images, batch.labels, shape)
    variables = in_training(params, state, dropout_key, progress)
    return learner.rehearse(variables, support, queries, learner_key), answers


def supervised(
    backbone: nn.Module,
    classes: int,
    bsr: float,
    augments: Sequence[Augmentation],
    smoothing: float = 0.0,
    classifier: str = "linear",
) -> Objective:
    """The cross-entropy of a classifier over all training classes, plus `bsr` times BSR.

    BSR is from Liu et al., 2020, "Feature Transformation Ensemble Model with Batch Spectral
    Regularization for Cross-Domain Few-Shot Classification". It is a sum over the batch, so its
    strength grows with the batch size.

    The members of an ensemble share the batch. Each has a head and one of `augments` to itself,
    and their losses are summed, so each learns as it would alone.
    """
    init_head, classify = CLASSIFIERS[classifier]
    members = members_of(backbone)

    def init(key: Array, images: Array) -> Variables:
        def init_member(member: nn.Module, key: Array) -> Variables:
            return initialiser(member, init_head)(key, images, classes)

        each = map_members(init_member, members, member_keys(key, len(members)))
        heads = [variables["head"] for variables in each]
        collections = join_members(backbone, [variables["backbone"] for variables in each])
        return {"backbone": collections, "head": heads if len(heads) > 1 else heads[0]}

    def loss(params: Tree, state: Tree, batch: Batch, key: Array, progress: Array) -> Tree:
        def member_loss(
            member: nn.Module, own: Tree, head: Tree, images: Array, key: Array
        ) -> Tree:
            collections = own | {TRAINING: {"key": key, "progress": progress}}
            mask = jnp.ones(len(images), bool)
            features, state = training_features(member, collections, images, mask)
            log_probabilities = classify(head, features)
            total = losses.cross_entropy(log_probabilities, batch.labels, smoothing=smoothing)
            total += bsr * losses.batch_spectral_penalty(features)
            return total, state, losses.accuracy(log_probabilities, batch.labels)

        augment_keys, dropout_keys = (member_keys(k, len(members)) for k in jax.random.split(key))
        pixels = to_float(batch.images)
        images = [augment(pixels, k) for augment, k in zip(augments, augment_keys, strict=True)]
        collections = split_members(backbone, join_variables(params, state)["backbone"])
        heads = params["head"] if len(members) > 1 else [params["head"]]
        outcomes = map_members(member_loss, members, collections, heads, images, dropout_keys)
        totals, states, accuracies = zip(*outcomes, strict=True)
        metrics = {"accuracy": jnp.stack(accuracies).mean()}
        return jnp.stack(totals).sum(), (join_members(backbone, states), metrics)

    return Objective(init, loss, splits_images(backbone))


def in_training(params: Tree, state: Tree, key: Array, progress: Array) -> Variables:
    return join_variables(params, {**state, TRAINING: {"key": key, "progress": progress}})
