"""The kernel model's scores and variances over a whole pool, updated batch by batch.

It is a Gaussian process whose Cholesky factor grows (Rasmussen and Williams, 2006, chapter 2).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax.learners.geometry import product
from fsl_jax.sequential.pool import Kernel, Points

_LARGEST_BLOCK, _MERGED = 250, 5


class Belief(NamedTuple):
    """After some labels.

    Attributes:
        scores: [n, classes], near 1 for a sample's class and near 0 for the others.
        variances: [n], relative to a prior variance of about 1.
        factors: Blocks [labels, n] whose outer products the labels take off the covariance.
        surprise: The sum of the squared whitened errors, which estimates the prior's true scale.
    """

    kernel: Kernel
    points: Points
    scores: Array
    variances: Array
    factors: tuple[Array, ...]
    surprise: Array

    @classmethod
    def prior(cls, kernel: Kernel, points: Points, classes: int) -> "Belief":
        count = len(points.features)
        variances = jnp.full(count, 1 + kernel.graph, jnp.float32)
        return cls(kernel, points, jnp.zeros((count, classes)), variances, (), jnp.zeros(()))

    @property
    def label_count(self) -> int:
        return sum(map(len, self.factors))

    def about(self, rows: np.ndarray) -> "Belief":
        """The same belief, as if the pool had only these samples."""
        return self._replace(
            points=self.points.take(rows),
            scores=self.scores[rows],
            variances=self.variances[rows],
            factors=tuple(jnp.asarray(np.asarray(factor).take(rows, 1)) for factor in self.factors),
        )

    def covariance(self, rows: Array) -> Array:
        """Among the chosen samples, [rows, rows]."""
        covariance = _prior_among(self.kernel, self.points, rows)
        for factor in self.factors:
            covariance = _explained_among(covariance, factor, rows)
        return covariance

    def told(self, rows: np.ndarray, labels: np.ndarray) -> "Belief":
        """With these labels too. It costs one pass over the factors for each 250."""
        belief = self
        for start in range(0, len(rows), _LARGEST_BLOCK):
            block = slice(start, start + _LARGEST_BLOCK)
            belief = belief._told(jnp.asarray(rows[block]), jnp.asarray(labels[block]))
        return belief

    def _told(self, rows: Array, labels: Array) -> "Belief":
        covariance = _prior_with(self.kernel, self.points, rows)
        for factor in self.factors:
            covariance = _explained(covariance, factor, rows)
        given = self.kernel.ridge, covariance, self.scores, self.variances, rows, labels
        factor, scores, variances, surprise = _conditioned(*given)
        factors = (*self.factors, factor)
        # Few and large blocks are quicker to pass over.
        if [len(each) for each in factors[-_MERGED:]] == [len(rows)] * _MERGED and len(rows) <= 50:
            factors = (*factors[:-_MERGED], jnp.concatenate(factors[-_MERGED:]))
        surprise += self.surprise
        return self._replace(scores=scores, variances=variances, factors=factors, surprise=surprise)


@jax.jit
def _prior_among(kernel: Kernel, points: Points, rows: Array) -> Array:
    return kernel(points.take(rows), points.take(rows))


@jax.jit
def _explained_among(covariance: Array, factor: Array, rows: Array) -> Array:
    return covariance - product(factor[:, rows].T, factor[:, rows])


@jax.jit
def _prior_with(kernel: Kernel, points: Points, rows: Array) -> Array:
    return kernel(points.take(rows), points)


@jax.jit
def _explained(covariance: Array, factor: Array, rows: Array) -> Array:
    return covariance - product(factor[:, rows].T, factor)


@jax.jit
def _conditioned(
    ridge: float, covariance: Array, scores: Array, variances: Array, rows: Array, labels: Array
) -> tuple[Array, Array, Array, Array]:
    identity = jnp.eye(len(rows))
    root = jnp.linalg.cholesky(covariance[:, rows] + ridge * identity)
    whitener = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
    factor = product(whitener, covariance)
    errors = product(whitener, jax.nn.one_hot(labels, scores.shape[1]) - scores[rows])
    variances = jnp.maximum(variances - (factor**2).sum(0), 0)
    return factor, scores + product(errors.T, factor).T, variances, (errors**2).mean(1).sum()
