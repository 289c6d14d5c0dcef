"""Strategies that ask where the model is unsure."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import entr

from fsl_jax.learners.geometry import product
from fsl_jax.sequential.belief import Belief
from fsl_jax.sequential.selection import FEW_LABELS, Situation, Strategy

_SHARPNESS = 10.0  # Turns scores near 0 and 1 into logits.
_SETTLED = 1000  # Labels.


def random() -> Strategy:
    return _by_value(lambda situation, key: jax.random.uniform(key, (len(situation.pool),)))


def margin() -> Strategy:
    """The least lead of the best class over the second (Scheffer et al., 2001)."""
    return _by_value(lambda situation, _: -margins(situation.belief.scores))


def entropy() -> Strategy:
    return _by_value(lambda situation, _: _entropies(situation.belief.scores))


def bald(*, draws: int = 16) -> Strategy:
    """The most information about the model (Houlsby et al., 2011), from `draws` of its scores."""

    def values(situation: Situation, key: Array) -> Array:
        belief = situation.belief
        variances = belief.variances * belief.surprise / max(len(situation.rows), 1)
        noise = jax.random.normal(key, (max(draws, 2), situation.classes))
        return information(belief.scores, variances, noise)

    return _by_value(values)


def badge(*, candidates: int = 4096) -> Strategy:
    """k-means++ on the gradients of a last layer (Ash et al., 2020), among the longest of them."""

    def choose(situation: Situation, count: int, key: Array, memory: None) -> tuple[Array, None]:
        given = situation.belief.scores, situation.pool.features, situation.open, key
        return _badge(*given, count, min(max(candidates, count), len(situation.pool))), None

    return Strategy(choose)


class Shortlist(NamedTuple):
    """Some `rows` of the pool, rising, and the model's belief about them alone."""

    rows: np.ndarray
    belief: Belief


def diverse_margin(
    *, candidates: int = 300, early_candidates: int = 1500, shortlist: int = 12_000
) -> Strategy:
    """Among the samples of least margin, those whose labels would say most about the others.

    Args:
        candidates: How many those are.
        early_candidates: The same below 250 labels.
        shortlist: From 1,000 labels on, the model follows only so many samples of least margin,
            until half of them are labelled. Most of a pool is never in doubt again.
    """

    def followed(situation: Situation, last: Shortlist | None) -> Shortlist:
        known, labels = situation.rows, situation.labels
        is_current = last and last.belief.kernel == situation.model.kernel(len(known))
        if last and is_current and np.isin(last.rows, known).mean() < 0.5:
            new = slice(last.belief.label_count, None)
            belief = last.belief.told(np.searchsorted(last.rows, known[new]), labels[new])
            return Shortlist(last.rows, belief)
        rows = np.sort(highest(-margins(situation.belief.scores), situation.open, shortlist))
        return Shortlist(rows, situation.belief.about(rows))

    def choose(situation: Situation, count: int, key: Array, memory: Any) -> tuple[Array, Any]:
        known, samples = len(situation.rows), len(situation.pool)
        if known >= _SETTLED and 2 * count <= shortlist < samples - known:
            rows, belief = memory = followed(situation, memory)
        else:
            rows, belief, memory = np.arange(samples), situation.belief, None
        values, allowed = -margins(belief.scores), jnp.asarray(np.asarray(situation.open)[rows])
        if len(set(situation.labels)) < 2:  # There is no boundary to be near.
            values = jax.random.uniform(key, values.shape)
        size = early_candidates if known < FEW_LABELS else candidates
        near = highest(values, allowed, min(max(size, count), len(rows)))
        picks = most_explaining(belief.covariance(near), allowed[near], belief.kernel.ridge, count)
        return jnp.asarray(rows[near[picks]]), memory

    return Strategy(choose)


@functools.partial(jax.jit, static_argnums=2)
def highest(values: Array, allowed: Array, count: int) -> Array:
    return lax.top_k(jnp.where(allowed, values, -jnp.inf), count)[1]


@jax.jit
def margins(scores: Array) -> Array:
    is_best = jnp.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    return scores.max(1) - jnp.where(is_best, -1e9, scores).max(1)


@jax.jit
def information(scores: Array, variances: Array, noise: Array) -> Array:
    """The entropy of the mean prediction less the mean entropy, over `noise` [draws, classes]."""
    drawn = jax.nn.softmax(_SHARPNESS * (scores.T + noise[..., None] * jnp.sqrt(variances)), axis=1)
    return entr(drawn.mean(0)).sum(0) - entr(drawn).sum(1).mean(0)


@functools.partial(jax.jit, static_argnums=3)
def most_explaining(covariance: Array, allowed: Array, ridge: float, count: int) -> Array:
    """Picks, one after another, the row whose label most lowers the sum of the variances."""

    def pick(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        covariance, allowed = state
        variances = jnp.maximum(covariance.diagonal(), 0) + ridge
        row = jnp.where(allowed, (covariance**2).sum(1) / variances, -jnp.inf).argmax()
        covariance -= jnp.outer(covariance[row], covariance[row] / variances[row])
        return (covariance, allowed.at[row].set(False)), row

    return lax.scan(pick, (covariance, allowed), length=count)[1]


@functools.partial(jax.jit, static_argnums=(4, 5))
def _badge(
    scores: Array, features: Array, allowed: Array, key: Array, count: int, size: int
) -> Array:
    """A gradient is the outer product of an error and the features, and is never formed."""
    errors = jax.nn.softmax(_SHARPNESS * scores) - jax.nn.one_hot(scores.argmax(1), scores.shape[1])
    lengths = (errors**2).sum(1) * (features**2).sum(1)
    rows = highest(lengths, allowed, size)
    errors, features, lengths = errors[rows], features[rows], lengths[rows]

    def pick(state: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], Array]:
        distances, allowed = state
        drawn = jax.random.categorical(
            key, jnp.where(allowed, jnp.log(distances + 1e-30), -jnp.inf)
        )
        row = jnp.where(jnp.isinf(distances[0]), 0, drawn)  # The longest comes first.
        shared = product(errors, errors[row]) * product(features, features[row])
        distances = jnp.minimum(distances, jnp.maximum(lengths + lengths[row] - 2 * shared, 0))
        return (distances, allowed.at[row].set(False)), row

    start = jnp.full(size, jnp.inf), allowed[rows]
    return rows[lax.scan(pick, start, jax.random.split(key, count))[1]]


@jax.jit
def _entropies(scores: Array) -> Array:
    return entr(jax.nn.softmax(_SHARPNESS * scores)).sum(1)


def _by_value(values: Callable[[Situation, Array], Array]) -> Strategy:
    def choose(situation: Situation, count: int, key: Array, memory: None) -> tuple[Array, None]:
        return highest(values(situation, key), situation.open, count), None

    return Strategy(choose)
