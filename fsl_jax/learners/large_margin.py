"""Yeh et al., 2020, "Large Margin Mechanism and Pseudo Query Set on Cross-Domain Few-Shot
Learning".
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from fsl_jax import losses
from fsl_jax.augment import sometimes
from fsl_jax.learners import tuning
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Support,
    Tree,
    Variables,
    initialiser,
    keep_images,
)
from fsl_jax.learners.ensemble import ensemble
from fsl_jax.learners.geometry import class_means, cosines, weighted_means


def large_margin(
    backbone: nn.Module,
    *,
    steps: int = 100,
    learning_rate: float = 1e-3,
    scale: float = 30.0,
    margin: float = 0.35,
    triplet_margin: float = 1.0,
    transductive: bool = True,
) -> Learner:
    """Tunes the whole backbone, with no head, on distorted copies of the support set.

    Args:
        backbone: The feature extractor.
        steps: Of Adam, each on the whole support set and on fresh copies.
        learning_rate: Adam's.
        scale: Multiplies the cosines to the prototypes.
        margin: Is taken off the cosine to the right prototype while tuning.
        triplet_margin: How much nearer a support image should be to its own prototype.
        transductive: Normalise the support and the queries each with their own statistics, as the
            original does. Otherwise both get the running ones.
    """
    tuning.require_counts("large_margin", steps=steps)

    def member(backbone: nn.Module) -> Learner:
        tuner = tuning.Tuner(backbone, "whole", optax.adam(learning_rate))

        def adapt(
            variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
        ) -> tuple[tuning.Tuned, Array]:
            sources = pseudo_query_sources(len(support.mask), support.ways)
            copied = jax.tree.map(lambda each: each[sources], support)

            def loss(params: Tree, statistics: Tree, key: Array, mask: Array) -> Tree:
                copies = pseudo_queries(copied.inputs, key)
                features, statistics = tuner.embed(params, statistics, support.inputs, mask)
                queries, statistics = tuner.embed(params, statistics, copies, copied.mask)
                prototypes = weighted_means(features, support.one_hot.T)
                logits = scale * (cosines(queries, prototypes) - margin * copied.one_hot)
                total = losses.cross_entropy(jax.nn.log_softmax(logits), copied.labels, copied.mask)
                total += triplet_loss(features, prototypes, support.one_hot, triplet_margin)
                return total, statistics

            masks = jnp.tile(support.mask, (steps, 1))
            start = tuner.start(variables["backbone"], {})
            tuned = tuner.descend(start, loss, jax.random.split(key, steps), masks)
            features = embed(tuned, support.inputs, support.mask)
            return tuned, class_means(Support(features, support.labels, support.mask, support.ways))

        def embed(tuned: tuning.Tuned, images: Array, mask: Array) -> Array:
            batch_mask = mask if transductive else None
            return tuner.embed(tuned.params, tuned.statistics, images, batch_mask)[0]

        def predict(variables: Variables, adapted: Tree, queries: Queries, key: Array) -> Array:
            tuned, prototypes = adapted
            return jax.nn.log_softmax(scale * cosines(embed(tuned, *queries), prototypes))

        return Learner(initialiser(backbone), keep_images, adapt, predict, None, transductive)

    return ensemble(backbone, member)


def triplet_loss(features: Array, prototypes: Array, one_hot: Array, margin: float) -> Array:
    """The mean hinge, over images [n, d] and wrong classes, on the distances to the prototypes."""
    distances = jnp.sqrt(((features[:, None] - prototypes) ** 2).sum(-1) + 1e-12)
    own = (distances * one_hot).sum(1, keepdims=True)
    is_wrong = (one_hot == 0) & one_hot.any(1, keepdims=True)
    return losses.average(jnp.maximum(own - distances + margin, 0).ravel(), is_wrong.ravel())


def pseudo_query_sources(count: int, ways: int) -> np.ndarray:
    """The support rows to copy: each 4 times up to 5 shots, twice up to 20, then 4 in 5 once."""
    rows = np.arange(count)
    if count > 20 * ways:
        return rows[rows % 5 < 4]
    return rows.repeat(4 if count <= 5 * ways else 2)


def pseudo_queries(images: Array, key: Array) -> Array:
    """By chance each: gamma, erasing, a permutation of the channels, a flip, and a turn."""

    def distort(image: Array, key: Array) -> Array:
        chances, (gamma_key, box_key, channel_key, turn_key) = jax.random.split(key, (2, 4))
        image = image[None]
        low, span = image.min(), jnp.maximum(jnp.ptp(image), 1e-6)
        gamma = jax.random.uniform(gamma_key, minval=1, maxval=1.5)
        image = sometimes(chances[0], 0.3, ((image - low) / span) ** gamma * span + low, image)
        erased = jnp.where(_random_box(box_key, image.shape[1]), image.mean((1, 2)), image)
        image = sometimes(chances[1], 0.5, erased, image)
        image = sometimes(chances[2], 0.3, jax.random.permutation(channel_key, image, 3), image)[0]
        flip = jax.random.choice(chances[3], 3, p=jnp.array([2, 1, 1]) / 4)
        image = jax.lax.select_n(flip, image, image[::-1], image[:, ::-1])
        turns = jax.random.choice(turn_key, 4, p=jnp.array([3, 1, 1, 1]) / 6)
        return jax.lax.select_n(turns, *(jnp.rot90(image, each) for each in range(4)))

    return jax.vmap(distort)(images, jax.random.split(key, len(images)))


def _random_box(key: Array, side: int) -> Array:
    """[side, side, 1]: 2% to 40% of the area, with an aspect from 0.3 to 1/0.3."""
    area, aspect, *corner = jax.random.uniform(key, (4,))
    shape = jnp.sqrt((0.02 + 0.38 * area) * 0.3 ** (jnp.array([1, -1]) * (2 * aspect - 1)))
    sides = jnp.minimum(shape, 1)[:, None]
    offsets = (jnp.arange(side) + 0.5) / side - jnp.array(corner)[:, None] * (1 - sides)
    rows, columns = (offsets >= 0) & (offsets < sides)
    return (rows[:, None] & columns)[..., None]
