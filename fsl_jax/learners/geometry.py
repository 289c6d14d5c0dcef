"""Means, distances and products of features [n, d], at full precision on every platform."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.learners.base import Support


def product(left: Array | np.ndarray, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def unit(points: Array) -> Array:
    """Scales each row to length 1. A zero row stays zero, with a finite gradient."""
    return points * lax.rsqrt(jnp.maximum((points**2).sum(-1, keepdims=True), 1e-24))


def masked_mean(points: Array, mask: Array) -> Array:
    return product(mask / jnp.maximum(mask.sum(), 1), points)


def weighted_means(points: Array, weights: Array) -> Array:
    """[ways, d], from `weights` [ways, n] that are not negative."""
    return product(weights / jnp.maximum(weights.sum(1, keepdims=True), 1e-12), points)


def class_means(support: Support) -> Array:
    return weighted_means(support.inputs, support.one_hot.T)


def closeness(points: Array, prototypes: Array) -> Array:
    """Minus the squared distances [n, ways], up to a constant a row, which softmax ignores."""
    centre = prototypes.mean(0)  # A large common offset would cancel badly in the expansion.
    offsets = prototypes - centre
    bias = (offsets * (2 * centre + offsets)).sum(1, keepdims=True)
    return (2 * product(offsets, points.T) - bias).T


def cosines(points: Array, prototypes: Array) -> Array:
    return product(unit(points), unit(prototypes).T)
