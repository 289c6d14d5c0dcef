"""A strategy aimed at the common judges: it teaches them what our own model believes.

The model guesses every label of the pool, and each sample chosen is the candidate that most raises
a nearest neighbour's agreement with the guesses. Half of the candidates are those that a logistic
regression is least sure of, which serve it and the SVM. None lies far on the wrong side of the
best linear boundary, where it would bend the logistic regression around itself.
"""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.learners.geometry import product
from fsl_jax.sequential import graph
from fsl_jax.sequential.selection import FEW_LABELS, Situation, Strategy
from fsl_jax.sequential.uncertainty import highest, margins

_COMPONENTS = 50  # In which neighbours are found.
_LEAST_LEAD, _UNSURE = -1.0, 1000
_JUDGES_COST = 50.0  # scikit-learn's C of 1, on pixels whose total variance is about 50.


class Pupil(NamedTuple):
    """A nearest-neighbour classifier: each probe's nearest chosen row, and its squared distance."""

    probes: Array
    nearest: Array
    distances: Array


class Linear:
    """A logistic regression that goes on from its last fit."""

    def __init__(self, cost: float, steps: int) -> None:
        from sklearn.linear_model import LogisticRegression  # Slow to import.

        self._model = LogisticRegression(C=cost, max_iter=steps)

    def logits(self, points: Array, rows: np.ndarray, labels: np.ndarray, classes: int) -> Array:
        """[n, classes] for all `points`, after fitting `rows`. Absent classes get low ones."""
        present, weights = np.unique(labels), np.zeros((classes, points.shape[1] + 1), np.float32)
        weights[:, -1] = np.where(np.isin(range(classes), present), 0, -1e4)
        if len(present) > 1:
            self._model.warm_start = np.array_equal(getattr(self._model, "classes_", []), present)
            with warnings.catch_warnings(action="ignore"):  # It need not converge.
                self._model.fit(np.asarray(points)[rows], labels)
            fitted = np.c_[self._model.coef_, self._model.intercept_]
            weights[present[-len(fitted) :]] = fitted  # Of two classes, only the second has any.
        return _affine(points, weights)


class Lesson:
    """What the strategy remembers from batch to batch."""

    def __init__(self, situation: Situation, key: Array, probes: int) -> None:
        self.points = situation.pool.common[:, :_COMPONENTS]
        self.pupil = first_pupil(self.points, situation.rows, key, min(probes, len(self.points)))
        self.student, self._teacher = Linear(_JUDGES_COST, 15), Linear(_JUDGES_COST / 10, 40)
        self._taught_at = -1

    def teachers_logits(self, situation: Situation, guesses: Array) -> Array:
        """Of the best linear classifier, which is fitted again whenever the labels have doubled."""
        if len(situation.rows) > 2 * self._taught_at:
            rows, self._taught_at = np.asarray(self.pupil.probes), len(situation.rows)
            given = situation.pool.common, rows, np.asarray(guesses)[rows], situation.classes
            self._logits = self._teacher.logits(*given)
        return self._logits


def judges(*, probes: int = 20_000, candidates: int = 16, linear_share: float = 0.5) -> Strategy:
    """Each sample is the best of some candidates, by its effect on the probes.

    Args:
        probes: Samples of the pool on which agreement is counted.
        candidates: For each sample chosen; eight times as many below 250 labels.
        linear_share: From 250 labels on, the share of the samples whose candidates the logistic
            regression is least sure of. The others' are random, and half of them 1-NN's mistakes.
    """

    def choose(situation: Situation, count: int, key: Array, memory: Any) -> tuple[Array, Lesson]:
        common, rows, labels = situation.pool.common, situation.rows, situation.labels
        lesson = memory or Lesson(situation, key, probes)
        guesses = np.array(_answers(situation.belief.scores))
        guesses[rows] = labels
        teacher = student = lesson.teachers_logits(situation, jnp.asarray(guesses))
        size, linear = 8 * candidates, 0
        if len(rows) >= FEW_LABELS:
            size, linear = candidates, int(count * linear_share)
            student = lesson.student.logits(common, rows, labels, situation.classes)
        shape = linear, count - linear, max(min(size, (len(common) - len(rows)) // count), 1)
        dealt = _candidates(lesson.pupil, guesses, teacher, student, situation.open, key, shape)
        chosen, lesson.pupil = teach(lesson.pupil, lesson.points, guesses, dealt)
        return chosen, lesson

    return Strategy(choose)


@jax.jit
def teach(pupil: Pupil, points: Array, guesses: Array, candidates: Array) -> tuple[Array, Pupil]:
    """Takes the best of each row of `candidates` [picks, size] in turn."""
    columns, wanted = 2 * points[pupil.probes].T, guesses[pupil.probes]
    lengths = (columns**2).sum(0) / 4

    def pick(state: tuple[Pupil, Array], rows: Array) -> tuple[tuple[Pupil, Array], Array]:
        pupil, is_right = state
        distances = (points[rows] ** 2).sum(1)[:, None] + lengths - product(points[rows], columns)
        is_nearer, agrees = distances < pupil.distances, guesses[rows, None] == wanted
        best = jnp.where(is_nearer, agrees - is_right, 0).sum(1).argmax()
        now = (rows[best], distances[best], agrees[best])
        before = pupil.nearest, pupil.distances, is_right
        nearest, shortest, is_right = jax.tree.map(
            functools.partial(jnp.where, is_nearer[best]), now, before
        )
        return (Pupil(pupil.probes, nearest, shortest), is_right), rows[best]

    start = pupil, jnp.float32(guesses[pupil.nearest] == wanted)
    (pupil, _), rows = lax.scan(pick, start, candidates)
    return rows, pupil


def first_pupil(points: Array, rows: np.ndarray, key: Array, count: int) -> Pupil:
    probes = jax.random.choice(key, len(points), (count,), replace=False)
    if not len(rows):
        return Pupil(probes, jnp.zeros(count, int), jnp.full(count, jnp.inf))
    places, distances = graph.nearest(points[probes], points[rows], 1)
    return Pupil(probes, jnp.asarray(rows)[places[:, 0]], distances[:, 0])


@functools.partial(jax.jit, static_argnums=6)
def _candidates(
    pupil: Pupil,
    guesses: Array,
    teacher: Array,
    student: Array,
    allowed: Array,
    key: Array,
    shape: tuple[int, int, int],
) -> Array:
    """[picks, size], all different. `shape` is the linear picks, the other picks, and the size."""
    (linear, others, size), keys = shape, jax.random.split(key, 3)
    leads = teacher[jnp.arange(len(guesses)), guesses] - teacher.max(1)
    bonus = 1e3 * (leads > _LEAST_LEAD)  # The rest are taken only when the pool runs out.
    unsure = highest(
        bonus - margins(student), allowed, min(max(_UNSURE, linear * size), len(allowed))
    )
    rows = unsure[
        highest(jax.random.uniform(keys[0], unsure.shape), allowed[unsure], linear * size)
    ]
    is_wrong = (
        jnp.zeros(len(guesses))
        .at[pupil.probes]
        .set(guesses[pupil.nearest] != guesses[pupil.probes])
    )
    chances = 1 + is_wrong / jnp.maximum(is_wrong.mean(), 1e-6)
    priorities = bonus + jnp.log(chances) + jax.random.gumbel(keys[1], chances.shape)
    more = highest(priorities, allowed.at[rows].set(False), others * size)
    return jnp.concatenate([rows, jax.random.permutation(keys[2], more)]).reshape(-1, size)


@jax.jit
def _affine(points: Array, weights: Array) -> Array:
    return product(points, weights[:, :-1].T) + weights[:, -1]


@jax.jit
def _answers(scores: Array) -> Array:
    return scores.argmax(1)
