"""Strategies that cover the pool, and read no label."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.sequential import graph
from fsl_jax.sequential.pool import squared_distances
from fsl_jax.sequential.selection import Situation, Strategy

_COMPONENTS, _ROUNDS, _SMALL_CLUSTER = 50, 10, 5


def k_centre() -> Strategy:
    """Always the sample farthest from those chosen (Sener and Savarese, 2018)."""

    def choose(
        situation: Situation, count: int, key: Array, distances: Array | None
    ) -> tuple[Array, Array]:
        points = situation.pool.features[:, :_COMPONENTS]
        if distances is None:
            distances = (points**2).sum(1) + 1e6  # With no label, start farthest from the mean.
            if len(situation.rows):
                distances = graph.nearest(points, points[situation.rows], 1).distances[:, 0]
        return _farthest(points.T, jnp.where(situation.open, distances, -1), count)

    return Strategy(choose)


def typiclust(*, clusters: int = 500) -> Strategy:
    """The densest sample of each large cluster with the fewest labels (Hacohen et al., 2022).

    There is a cluster for each label, counting those being chosen, up to `clusters`.
    """

    def choose(
        situation: Situation, count: int, key: Array, memory: tuple | None
    ) -> tuple[Array, tuple]:
        pool, most = situation.pool, min(max(clusters, 1), len(situation.pool))
        wanted = min(len(situation.rows) + count, most)
        if memory is None or memory[0] != wanted:
            memory = wanted, k_means(pool.features[:, :_COMPONENTS], wanted, key, most)
        sparsity = jnp.sqrt(pool.neighbours.distances).mean(1)
        return _typical(memory[1], sparsity, situation.open, most, count), memory

    return Strategy(choose)


@functools.partial(jax.jit, static_argnums=3)
def k_means(points: Array, count: Array, key: Array, most: int) -> Array:
    """Each point's cluster among `count`, at most `most`, after ten of Lloyd's rounds."""

    def assigned(centres: Array) -> Array:
        return jnp.where(
            np.arange(most) < count, squared_distances(points, centres), jnp.inf
        ).argmin(1)

    def improve(_: int, centres: Array) -> Array:
        clusters = assigned(centres)
        sizes = jnp.bincount(clusters, length=most)[:, None]
        return jnp.where(sizes > 0, jax.ops.segment_sum(points, clusters, most) / sizes, centres)

    start = jax.random.choice(key, points, (most,), replace=False)
    return assigned(lax.fori_loop(0, _ROUNDS, improve, start))


@functools.partial(jax.jit, static_argnums=2)
def _farthest(columns: Array, distances: Array, count: int) -> tuple[Array, Array]:
    def pick(distances: Array, _: None) -> tuple[Array, Array]:
        row = distances.argmax()
        new = ((columns - columns[:, row, None]) ** 2).sum(0)
        return jnp.minimum(distances, new).at[row].set(-1), row

    distances, rows = lax.scan(pick, distances, length=count)
    return rows, distances


@functools.partial(jax.jit, static_argnums=(3, 4))
def _typical(clusters: Array, sparsity: Array, allowed: Array, most: int, count: int) -> Array:
    sizes = jnp.bincount(clusters, length=most)

    def pick(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        allowed, labels = state
        # Fewest labels first, then the largest; tiny clusters only when all others are used up.
        rank = labels - sizes / (sizes.max() + 1) + len(allowed) * (sizes <= _SMALL_CLUSTER)
        cluster = jnp.where(labels < sizes, rank, jnp.inf).argmin()
        row = jnp.where(allowed & (clusters == cluster), sparsity, jnp.inf).argmin()
        return (allowed.at[row].set(False), labels.at[cluster].add(1)), row

    labels = jnp.bincount(clusters, 1 - allowed, length=most)
    return lax.scan(pick, (allowed, labels), length=count)[1]
