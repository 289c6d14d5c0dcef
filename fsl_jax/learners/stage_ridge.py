"""Our own method: kernel ridge regression on several stages of a frozen backbone.

Each stage gives a kernel. The support set decides how to mix them, by the evidence of a Gaussian
process (MacKay, 1992), so objects are told apart by late stages and textures by early ones.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.errors import require
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Support,
    Variables,
    frozen_encode,
    initialiser,
)
from fsl_jax.learners.geometry import masked_mean, product, unit
from fsl_jax.learners.solving import solve_positive

_SHRINKAGE = 0.5  # Of each feature's deviation toward its stage's mean deviation.
_CURVATURE, _INTERCEPT = 0.5, 0.1  # Of the kernel.
_SOFTNESS, _QUERY_WEIGHT = 6.0, 0.3  # Of the queries' soft labels.
_PRIOR_SHARE = (
    0.6  # Of the classes' estimated frequencies. All of it lets one class swallow others.
)
_SHARPNESS, _SHARPNESS_SPREAD = 8.0, 0.4  # A log-normal prior on the scale of the logits.

Stages = tuple[Array, ...]


class Scaling(NamedTuple):
    """Standardises a stage's features as the support set suggests, to rows of length 1."""

    mean: Array
    gain: Array

    @classmethod
    def of(cls, points: Array, mask: Array) -> "Scaling":
        mean = masked_mean(points, mask)
        deviation = jnp.sqrt(masked_mean((points - mean) ** 2, mask))
        return cls(mean, 1 / (deviation + _SHRINKAGE * deviation.mean() + 1e-6))

    def __call__(self, points: Array) -> Array:
        return unit((points - self.mean) * self.gain)


class Fit(NamedTuple):
    """What is learnt from a support set of n images.

    Attributes:
        scalings, weights: For each stage. The weights sum to 1.
        support: With scaled inputs.
        kernel: [n, n], zero for padding.
        coefficients: [n, ways].
        sharpness: Turns scores into calibrated logits.
    """

    scalings: tuple[Scaling, ...]
    weights: Array
    support: Support
    kernel: Array
    coefficients: Array
    sharpness: Array


def stage_ridge(
    backbone: nn.Module,
    *,
    penalty: float = 0.07,
    depth_power: float = 2.0,
    weighting_steps: int = 10,
    views: int = 1,
    transductive: bool = False,
    rounds: int = 5,
) -> Learner:
    """Needs no training and no gradient. Classes may differ in size.

    Args:
        backbone: The feature extractor. Every member of an ensemble adds its stages.
        penalty: Added to the kernel's diagonal.
        depth_power: A stage's weight starts as its depth to this power.
        weighting_steps: Of the search that then fits the weights to the support set.
        views: Average the features of so many mirrored and shifted copies.
        transductive: Refit with soft labels on the queries, whose classes may differ in size.
        rounds: Of that refitting.
    """
    require(penalty >= 1e-3, f"learner.stage_ridge.penalty is {penalty}; it must be 0.001 or more.")

    def adapt(
        variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> Fit:
        scalings = tuple(Scaling.of(points, support.mask) for points in sum(support.inputs, ()))
        points = _scaled(scalings, support.inputs, support.mask)
        cosines, targets = _cosines(points, points), _centred(support.one_hot, support)
        depths = np.hstack([np.linspace(0, 1, len(each) + 1)[1:] for each in support.inputs])
        start = jnp.asarray(depths) ** depth_power
        weights = stage_weights(start, cosines, targets, support.mask, penalty, weighting_steps)
        kernel = _kernel(weights, cosines, support.mask, support.mask)
        inverse = _inverse(kernel, penalty)
        sharpness = _sharpness(held_out(inverse, targets), support)
        scaled = Support(points, support.labels, support.mask, support.ways)
        return Fit(scalings, weights, scaled, kernel, product(inverse, targets), sharpness)

    def predict(variables: Variables, fit: Fit, queries: Queries, key: Array) -> Array:
        points, support = _scaled(fit.scalings, queries.inputs, queries.mask), fit.support
        across = _kernel(fit.weights, _cosines(points, support.inputs), queries.mask, support.mask)
        scores = product(across, fit.coefficients)
        if transductive:
            among = _kernel(fit.weights, _cosines(points, points), queries.mask, queries.mask)
            kernel = jnp.block([[fit.kernel, across.T], [across, among]])
            scores = _self_taught(kernel, scores, support, queries.mask, penalty, rounds)
        return jax.nn.log_softmax(fit.sharpness * scores)

    encode = frozen_encode(backbone, lambda _, embedded: embedded.stages, views)
    return Learner(initialiser(backbone), encode, adapt, predict, transductive=transductive)


def stage_weights(
    start: Array, cosines: Array, targets: Array, mask: Array, penalty: float, steps: int
) -> Array:
    """Fixed-point steps toward the mix of kernels [stages, n, n] that makes `targets` likeliest."""

    def step(_: int, weights: Array) -> Array:
        inverse = _inverse(_mixed(weights, cosines) + jnp.outer(mask, mask), penalty)
        coefficients = product(inverse, targets)
        explained = (cosines * product(coefficients, coefficients.T)).sum((1, 2))
        weights *= jnp.maximum(explained, 1e-12) / jnp.maximum(
            (cosines * inverse).sum((1, 2)), 1e-12
        )
        return weights / weights.sum()

    return lax.fori_loop(0, steps, step, start / start.sum())


def held_out(inverse: Array, targets: Array) -> Array:
    """What ridge regression predicts for each row when it is fitted to all the others."""
    return targets - product(inverse, targets) / inverse.diagonal()[:, None]


def _self_taught(
    kernel: Array, scores: Array, support: Support, mask: Array, penalty: float, rounds: int
) -> Array:
    """Each query takes what the support and the other queries' soft labels say of it."""
    size, everyone = len(support.mask), jnp.concatenate([support.mask, mask])
    inverse = _inverse(
        kernel, penalty * np.r_[np.ones(size), np.full(len(mask), 1 / _QUERY_WEIGHT)]
    )

    def refit(_: int, scores: Array) -> Array:
        labels = jnp.concatenate([support.one_hot, jax.nn.softmax(_SOFTNESS * scores)])
        shares = masked_mean(labels, everyone)
        targets = (labels - shares) * everyone[:, None]
        return held_out(inverse, targets)[size:] + _PRIOR_SHARE * shares

    return lax.fori_loop(0, rounds, refit, scores)


def _sharpness(scores: Array, support: Support) -> Array:
    """Its mean, given how well each image's held-out `scores` predict its label."""
    deviations = np.linspace(-4, 4, 17, dtype=np.float32)
    candidates = _SHARPNESS * np.exp(_SHARPNESS_SPREAD * deviations)
    labels = support.one_hot * (support.one_hot.sum(0) > 1)  # A lone image cannot be held out.
    fits = (jax.nn.log_softmax(candidates[:, None, None] * scores) * labels).sum((1, 2))
    return (jax.nn.softmax(fits - deviations**2 / 2) * candidates).sum()


def _centred(labels: Array, support: Support) -> Array:
    """Targets under which a small class is not drowned by the large ones."""
    shares = masked_mean(labels, support.mask)
    gains = lax.rsqrt(jnp.maximum(support.ways * shares, 1e-6))
    return (labels - shares) * gains * support.mask[:, None]


def _scaled(scalings: tuple[Scaling, ...], members: tuple[Stages, ...], mask: Array) -> Stages:
    pairs = zip(scalings, sum(members, ()), strict=True)
    return tuple(scale(points) * mask[:, None] for scale, points in pairs)


def _cosines(left: Stages, right: Stages) -> Array:
    return jnp.stack([product(a, b.T) for a, b in zip(left, right, strict=True)])


def _mixed(weights: Array, cosines: Array) -> Array:
    return product(weights, lax.collapse(cosines, 1)).reshape(cosines.shape[1:])


def _kernel(weights: Array, cosines: Array, rows: Array, columns: Array) -> Array:
    curved = jnp.expm1(_CURVATURE * _mixed(weights, cosines)) / (_CURVATURE * np.exp(_CURVATURE))
    return (curved + _INTERCEPT) * jnp.outer(rows, columns)


def _inverse(kernel: Array, penalty: float | np.ndarray) -> Array:
    identity = jnp.eye(len(kernel))
    return solve_positive(kernel + penalty * identity, identity)
