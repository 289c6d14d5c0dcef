"""A strategy aimed at the common judges: it teaches them what our own model believes.

The model guesses every label of the pool. The samples chosen are those that most raise a nearest
neighbour's agreement with the guesses, among those that a linear classifier can get right: samples
that it cannot would bend a logistic regression around them.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.learners.geometry import product
from fsl_jax.learners.solving import solve_positive
from fsl_jax.sequential import graph
from fsl_jax.sequential.pool import squared_distances
from fsl_jax.sequential.selection import Situation, Strategy
from fsl_jax.sequential.uncertainty import highest


class Pupil(NamedTuple):
    """A nearest-neighbour classifier: each probe's nearest chosen row, and its squared distance."""

    probes: Array
    nearest: Array
    distances: Array


def judges(
    *,
    probes: int = 30_000,
    candidates: int = 32,
    early_candidates: int = 256,
    lead: float = 0.0,
    focus: float = 0.5,
) -> Strategy:
    """Each sample is the best of some random candidates, by its effect on the probes.

    Args:
        probes: Samples of the pool on which agreement is counted.
        candidates: For each sample chosen, from 500 labels on.
        early_candidates: The same below 500 labels.
        lead: A candidate's guess must lead by this much, in logits, in a linear classifier that
            is fitted to all the guesses.
        focus: The share of the candidates that the pupil now gets wrong.
    """

    def choose(
        situation: Situation, count: int, key: Array, memory: tuple | None
    ) -> tuple[Array, tuple]:
        common, scores = situation.pool.common, situation.belief.scores
        probe_key, key = jax.random.split(key)
        guesses = scores.argmax(1).at[situation.rows].set(situation.labels)
        pupil, linear = memory or (
            first_pupil(common, situation.rows, probe_key, min(max(probes, 1), len(common))),
            jnp.zeros((common.shape[1] + 1, situation.classes)),
        )
        linear, leads = fit_linear(linear, common, guesses, 10 if memory else 100)
        size = max(early_candidates if len(situation.rows) < 500 else candidates, 1)
        given = common, guesses, situation.open, leads > lead, focus, key
        rows, pupil = teach(pupil, *given, count, size)
        return rows, (pupil, linear)

    return Strategy(choose)


@jax.jit
def fit_linear(weights: Array, points: Array, labels: Array, steps: int) -> tuple[Array, Array]:
    """Goes on with softmax regression, by Böhning's bound. Also gives each label's lead."""
    inputs = jnp.pad(points, ((0, 0), (0, 1)), constant_values=1).T
    right = jax.nn.one_hot(labels, weights.shape[1], axis=0)
    bound = product(inputs, inputs.T) / 8 + 1e-2 * jnp.eye(len(inputs))
    inverse = solve_positive(bound, jnp.eye(len(inputs)))

    def step(_: int, weights: Array) -> Array:
        errors = jax.nn.softmax(weights.T @ inputs, axis=0) - right
        return weights - inverse @ (inputs @ errors.T)

    weights = lax.fori_loop(0, steps, step, weights)
    logits = weights.T @ inputs
    return weights, (logits * right).sum(0) - jnp.where(right, -jnp.inf, logits).max(0)


@functools.partial(jax.jit, static_argnums=(7, 8))
def teach(
    pupil: Pupil,
    points: Array,
    guesses: Array,
    allowed: Array,
    suitable: Array,
    focus: float,
    key: Array,
    count: int,
    size: int,
) -> tuple[Array, Pupil]:
    """Chooses `count` rows, each the best of `size` candidates of its own."""
    probes, wanted = points[pupil.probes], guesses[pupil.probes]
    is_wrong = jnp.zeros(len(points), bool).at[pupil.probes].set(guesses[pupil.nearest] != wanted)
    chances = jnp.where(is_wrong, focus / jnp.maximum(is_wrong.mean(), 1e-6), 0) + 1 - focus
    priorities = jnp.log(chances + 1e-9) + jax.random.gumbel(key, chances.shape) + 100 * suitable
    # Dealt in turn, so that every pick has an open candidate even as the pool runs out.
    size = min(size, len(points) // count)
    dealt = highest(priorities, allowed, count * size).reshape(size, count).T

    def pick(pupil: Pupil, rows: Array) -> tuple[Pupil, Array]:
        distances = squared_distances(points[rows], probes)
        change = (guesses[rows, None] == wanted) * 1.0 - (guesses[pupil.nearest] == wanted)
        gains = jnp.where(distances < pupil.distances, change, 0).sum(1)
        best = jnp.where(allowed[rows], gains, -jnp.inf).argmax()
        is_nearer = distances[best] < pupil.distances
        nearest = jnp.where(is_nearer, rows[best], pupil.nearest)
        return Pupil(pupil.probes, nearest, jnp.minimum(distances[best], pupil.distances)), rows[
            best
        ]

    pupil, rows = lax.scan(pick, pupil, dealt)
    return rows, pupil


def first_pupil(points: Array, rows: np.ndarray, key: Array, count: int) -> Pupil:
    probes = jax.random.choice(key, len(points), (count,), replace=False)
    if not len(rows):
        return Pupil(probes, jnp.zeros(count, int), jnp.full(count, jnp.inf))
    places, distances = graph.nearest(points[probes], points[rows], 1)
    return Pupil(probes, jnp.asarray(rows)[places[:, 0]], distances[:, 0])
