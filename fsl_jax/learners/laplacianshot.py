"""Ziko, Dolz, Granger and Ben Ayed, 2020, "Laplacian Regularized Few-Shot Learning"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.learners.base import Learner, Queries, Support, Variables, keep_support
from fsl_jax.learners.centring import normalised_learner
from fsl_jax.learners.geometry import (
    class_means,
    closeness,
    masked_mean,
    product,
    unit,
)


def laplacianshot(
    backbone: nn.Module,
    *,
    steps: int = 20,
    neighbours: int = 2,
    strength: float = 0.7,
    centre: bool = True,
    rectify: bool = True,
) -> Learner:
    """SimpleShot, with each query drawn toward the answers of its nearest others. Transductive.

    Args:
        backbone: The feature extractor. Features are scaled to length 1.
        steps: Updates of the answers.
        neighbours: Other queries that each is linked to. The paper's `knn` is one more.
        strength: The weight of the links, λ.
        centre: First subtract the mean feature of the training classes.
        rectify: Move the class means toward their queries first.
    """

    def predict(variables: Variables, support: Support, queries: Queries, key: Array) -> Array:
        means = _rectified_means(support, queries) if rectify else class_means(support)
        own = closeness(queries.inputs, means).T
        links = strength * _links(queries, neighbours)

        def update(logits: Array, _: None) -> tuple[Array, None]:
            return own + product(jax.nn.softmax(logits, axis=0), links), None

        return jax.nn.log_softmax(lax.scan(update, own, length=steps, unroll=4)[0], axis=0).T

    return normalised_learner(backbone, keep_support, predict, centre, transductive=True)


def _links(queries: Queries, neighbours: int) -> Array:
    """[m, m], true at [j, i] if query j is among the nearest to query i."""
    numbers = jnp.arange(len(queries.mask))
    is_other = queries.mask[:, None] & (numbers[:, None] != numbers)
    similarity = product(queries.inputs, queries.inputs.T)  # At length 1, it orders as distance.
    candidates, least = jnp.where(is_other, similarity, -jnp.inf), jnp.full(len(numbers), jnp.inf)
    for _ in range(min(neighbours, len(numbers))):  # Far faster than sorting. Exact ties all count.
        least = jnp.where(candidates < least, candidates, -jnp.inf).max(0)
    return is_other & (similarity >= least)


def _rectified_means(support: Support, queries: Queries) -> Array:
    """BD-CSPN (Liu, Song and Qin, 2020): means of the support and of the queries nearest to each.

    The queries are first shifted onto the support's mean, and points weigh exp(cosine).
    """
    shift = masked_mean(support.inputs, support.mask) - masked_mean(queries.inputs, queries.mask)
    directions = unit(class_means(support))
    # The shifted queries are never formed: all that is needed is their products, [ways + 1, m].
    probes = jnp.vstack([directions, shift])
    products = product(probes, queries.inputs.T) + product(probes, shift)[:, None]
    squared_lengths = 1 + 2 * products[-1] - (shift**2).sum()
    cosines = products[:-1] * lax.rsqrt(jnp.maximum(squared_lengths, 1e-12))
    guesses = jax.nn.one_hot(cosines.argmax(0), support.ways, axis=0) * queries.mask
    known = support.one_hot.T * jnp.exp(product(directions, support.inputs.T))
    guessed = guesses * jnp.exp(cosines)
    mass = guessed.sum(1, keepdims=True)
    sums = product(known, support.inputs) + product(guessed, queries.inputs) + mass * shift
    return sums / (known.sum(1, keepdims=True) + mass)
