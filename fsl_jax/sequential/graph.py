"""Coordinates in which samples are close if a walk among near neighbours joins them easily."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax

from fsl_jax import parallel
from fsl_jax.learners.geometry import product, unit

_NEIGHBOURS, _COORDINATES, _WALK = 6, 64, 200  # A point is the first of its own neighbours.
_GROUP, _QUERIES_AT_ONCE = 64, 64


class Neighbours(NamedTuple):
    """Each query's nearest points, nearest first: `rows` and squared `distances`, [queries, k]."""

    rows: Array
    distances: Array


def nearest(queries: Array, points: Array, count: int = _NEIGHBOURS) -> Neighbours:
    # Back from all the devices to the one on which the rest is computed.
    return Neighbours(*map(jnp.asarray, jax.device_get(_nearest(queries, points, count))))


@functools.partial(jax.jit, static_argnums=2)
def _nearest(queries: Array, points: Array, count: int) -> Neighbours:
    """An exact search. The nearest points lie in the groups whose own nearest are nearest."""
    count, fill = min(count, len(points)), -len(points) % _GROUP
    lengths = jnp.pad((points**2).sum(1), (0, fill), constant_values=1e30)
    columns = jnp.vstack([2 * jnp.pad(points, ((0, fill), (0, 0))).T, -lengths])
    groups = len(lengths) // _GROUP

    def search(columns: Array, batch: Array) -> Neighbours:
        closeness = product(jnp.pad(batch, ((0, 0), (0, 1)), constant_values=1), columns)
        best = lax.top_k(closeness.reshape(-1, _GROUP, groups).max(1), min(count, groups))[1]
        rows = (jnp.arange(_GROUP)[:, None] * groups + best[:, None]).reshape(len(batch), -1)
        values, places = lax.top_k(jnp.take_along_axis(closeness, rows, 1), count)
        distances = jnp.maximum((batch**2).sum(1, keepdims=True) - values, 0)
        return Neighbours(jnp.take_along_axis(rows, places, 1), distances)

    return parallel.map_rows(search, columns, queries, _QUERIES_AT_ONCE)


def diffusion_coordinates(neighbours: Neighbours) -> Array:
    """[n, 64], of length 1: noise after a long walk on the graph of the points' own `neighbours`.

    Their products estimate those of a diffusion map (Coifman and Lafon, 2006), with no
    eigenvectors to find. A Chebyshev series stands for the walk, in a quarter of its steps.
    """
    step = transition_matrix(neighbours)
    series = np.polynomial.chebyshev.poly2cheb(np.eye(_WALK + 1)[-1])
    before = np.random.RandomState(0).normal(size=(step.shape[0], _COORDINATES)).astype(np.float32)
    # The even terms would also keep the patterns that change sign at every step.
    series = np.polynomial.chebyshev.chebmul(series, [0.5, 0.5]).astype(np.float32)
    current = step @ before
    total = series[0] * before + series[1] * current
    for weight in series[2:][series[2:] > 1e-4]:
        before, current = current, 2 * (step @ current) - before
        total += weight * current
    return unit(jnp.asarray(total))


def transition_matrix(neighbours: Neighbours) -> scipy.sparse.csr_array:
    """D^-½ W D^-½, for Gaussian weights W at each point's own scale, made symmetric."""
    rows, distances = map(np.asarray, neighbours)
    weights = np.exp(-4 * distances / np.maximum(distances[:, -1:], 1e-12)) * (distances > 1e-5)
    starts, shape = np.arange(len(rows) + 1) * rows.shape[1], (len(rows), len(rows))
    matrix = scipy.sparse.csr_array((weights.ravel() + 1e-6, rows.ravel(), starts), shape)
    matrix = matrix + matrix.T
    scale = scipy.sparse.diags_array(matrix.sum(1) ** -0.5)
    return (scale @ matrix @ scale).tocsr()


def extended(coordinates: Array, neighbours: Neighbours) -> Array:
    """The coordinates of new points: the mean of their neighbours', which they do not change."""
    return unit(coordinates[neighbours.rows].mean(1))
