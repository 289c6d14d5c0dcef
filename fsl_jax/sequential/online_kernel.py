"""Kernel ridge regression that grows sample by sample, and keeps only those that surprise it.

Its Cholesky factor lies in a fixed array, and loops visit only the tiles in use, so the cost
follows the number of samples stored.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.scipy.linalg import solve_triangular

from fsl_jax.errors import require
from fsl_jax.learners.geometry import product, unit
from fsl_jax.sequential.online import OnlineLearner, Scaling, State

_TILE, _BLOCK = 256, 128
_LIFT = 0.5  # A constant feature, so that scaling to length 1 keeps the distance from the centre.


class KernelState(NamedTuple):
    """The first `stored` rows of each array belong to the stored samples, and the rest are zero.

    Attributes:
        points: [room, d + 1], of length 1.
        factor: [room, room], the lower Cholesky factor of their kernel matrix plus the ridge.
        whitened: [room, classes], its inverse times their one-hot labels.
        weights: [room, classes], the solution of the regression.
    """

    scaling: Scaling
    points: Array
    factor: Array
    whitened: Array
    weights: Array
    stored: Array


def kernel(
    *,
    degree: int = 5,
    sharpness: float = 0.15,
    ridge: float = 0.03,
    margin: float = 0.75,
    warm_up: int = 300,
    most: int = 6144,
) -> OnlineLearner:
    """Always equal to a fit from scratch to the samples that it has stored.

    Args:
        degree: The kernel is (1 - sharpness * (1 - cosine)) ** degree, on centred features.
        sharpness: Up to 1. Features that separate the classes well need less.
        ridge: Added to the kernel matrix's diagonal.
        margin: A sample is stored if its class's score led by less than this.
        warm_up: So many samples are stored first, whatever their margin.
        most: With so many stored, it learns no more.
    """
    require(
        degree >= 1 and 0 < sharpness <= 1 and ridge >= 1e-4 and 1 <= most <= 32_768,
        "learner.kernel needs a degree from 1, a sharpness above 0 and up to 1, a ridge from "
        "0.0001, and most from 1 to 32,768.",
    )

    def init(examples: Array, classes: int, capacity: int) -> KernelState:
        room = _TILE * _tiles(min(capacity, most) + _BLOCK)
        widths = examples.shape[1] + 1, room, classes, classes
        arrays = (jnp.zeros((room, width)) for width in widths)
        return KernelState._make((Scaling.of(examples), *arrays, jnp.zeros((), jnp.int32)))

    def similarities(left: Array, right: Array) -> Array:
        return (1 - sharpness * (1 - product(left, right.T))) ** degree

    def predict(state: KernelState, features: Array) -> Array:
        point = _lifted(state, features[None])

        def add(tile: Array, scores: Array) -> Array:
            return scores + product(
                similarities(_rows(state.points, tile), point)[:, 0], _rows(state.weights, tile)
            )

        return lax.fori_loop(0, _tiles(state.stored), add, jnp.zeros_like(state.weights[0]))

    def is_wanted(state: KernelState, count: Array, scores: Array, label: Array) -> Array:
        lead = scores[label] - scores.at[label].set(-jnp.inf).max()
        has_room = count < min(most, len(state.points) - _BLOCK)
        return has_room & ((lead < margin) | (count < warm_up))

    def learn_block(state: KernelState, block: tuple[Array, Array]) -> tuple[KernelState, Array]:
        """Answers and learns each sample in turn, with one pass over the stored ones for all."""
        points, labels, size = _lifted(state, block[0]), block[1], len(block[1])

        def whiten(tile: Array, found: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            links, covariance, scores = found
            is_used = (tile * _TILE + np.arange(_TILE) < state.stored)[:, None]
            rest = jnp.where(is_used, similarities(_rows(state.points, tile), points), 0)
            rest = lax.fori_loop(
                0,
                tile,
                lambda j, rest: rest - product(_tile(state, tile, j), _rows(links, j)),
                rest,
            )
            new = solve_triangular(_diagonal_tile(state, tile), rest, lower=True)
            scores += product(new.T, _rows(state.whitened, tile))
            return _with_rows(links, new, tile * _TILE), covariance - product(new.T, new), scores

        def reveal(known: State, i: Array) -> tuple[State, State]:
            covariance, scores, count = known
            wanted = is_wanted(state, count, scores[i], labels[i])
            deviation = jnp.sqrt(jnp.maximum(covariance[i, i], 0) + ridge)
            column = jnp.where(wanted & (np.arange(size) > i), covariance[i] / deviation, 0)
            error = (jax.nn.one_hot(labels[i], scores.shape[1]) - scores[i]) / deviation
            known = covariance - jnp.outer(column, column), scores + jnp.outer(column, error)
            return (*known, count + wanted), (
                scores[i].argmax(),
                wanted,
                column.at[i].set(deviation),
                error,
            )

        start = (
            jnp.zeros((len(state.points), size)),
            similarities(points, points),
            jnp.zeros((size, state.weights.shape[1])),
        )
        links, *posterior = lax.fori_loop(0, _tiles(state.stored), whiten, start)
        _, (answers, *outcome) = lax.scan(reveal, (*posterior, state.stored), jnp.arange(size))
        return _stored(state, points, links, *outcome), answers

    def update(state: KernelState, features: Array, label: Array) -> KernelState:
        def learn(_: Array, state: KernelState) -> KernelState:
            return _solved(learn_block(state, (features[None], jnp.reshape(label, 1)))[0])

        wanted = is_wanted(state, state.stored, predict(state, features), label)
        # A loop of no or one round works in place, where `lax.cond` would copy the state.
        return lax.fori_loop(0, wanted.astype(int), learn, state)

    def answer_all(state: KernelState, features: Array, labels: Array) -> Array:
        fill = -len(labels) % _BLOCK
        blocks = (
            jnp.pad(features, ((0, fill), (0, 0))).reshape(-1, _BLOCK, features.shape[1]),
            jnp.pad(labels, (0, fill)).reshape(-1, _BLOCK),
        )
        return lax.scan(learn_block, state, blocks)[1].ravel()[: len(labels)]

    return OnlineLearner(init, predict, update, answer_all)


def _stored(
    state: KernelState, points: Array, links: Array, wanted: Array, columns: Array, errors: Array
) -> KernelState:
    """Appends the wanted samples. Their rows of the factor are `links` and `columns`, turned."""
    order, count = jnp.argsort(~wanted), state.stored

    def kept(rows: Array) -> Array:
        return jnp.where(wanted[order, None], rows[order], 0)

    def link(tile: Array, factor: Array) -> Array:
        return lax.dynamic_update_slice(
            factor, _row_major(kept(_rows(links, tile).T)), (count, tile * _TILE)
        )

    factor = lax.fori_loop(0, _tiles(count), link, state.factor)
    return state._replace(
        points=_with_rows(state.points, kept(points), count),
        factor=lax.dynamic_update_slice(factor, _row_major(kept(kept(columns).T)), (count, count)),
        whitened=_with_rows(state.whitened, kept(errors), count),
        stored=count + wanted.sum(),
    )


def _solved(state: KernelState) -> KernelState:
    """With the `weights` that go with `whitened`, by back substitution."""
    used = _tiles(state.stored)

    def solve(done: Array, weights: Array) -> Array:
        tile = used - 1 - done

        def subtract(later: Array, rest: Array) -> Array:
            return rest - product(_rows(weights, later).T, _tile(state, later, tile))

        rest = lax.fori_loop(tile + 1, used, subtract, _rows(state.whitened, tile).T)
        new = solve_triangular(_diagonal_tile(state, tile), rest.T, trans=1, lower=True)
        return _with_rows(weights, new, tile * _TILE)

    return state._replace(weights=lax.fori_loop(0, used, solve, state.weights))


def _lifted(state: KernelState, features: Array) -> Array:
    return unit(jnp.pad(state.scaling(features), ((0, 0), (0, 1)), constant_values=_LIFT))


def _tiles(count: Array | int) -> Array | int:
    return -(-count // _TILE)


def _rows(array: Array, tile: Array) -> Array:
    return lax.dynamic_slice_in_dim(array, tile * _TILE, _TILE)


def _with_rows(array: Array, rows: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(array, rows, start, 0)


def _tile(state: KernelState, row: Array, column: Array) -> Array:
    return _row_major(
        lax.dynamic_slice(state.factor, (row * _TILE, column * _TILE), (_TILE, _TILE))
    )


def _row_major(piece: Array) -> Array:
    """Or else XLA transposes the whole factor to suit one piece of it."""
    return with_layout_constraint(piece, Layout((0, 1)))


def _diagonal_tile(state: KernelState, tile: Array) -> Array:
    """With ones for the rows not in use, so that it can be inverted."""
    return _tile(state, tile, tile) + jnp.diag(tile * _TILE + np.arange(_TILE) >= state.stored)
