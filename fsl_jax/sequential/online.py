"""Learners that predict a sample and then learn its label, and the loop over a stream."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.errors import require
from fsl_jax.learners.geometry import product

State = Any


class OnlineLearner(NamedTuple):
    """Pure functions of one sample, whose features are [d].

    Attributes:
        init: `(examples, classes, capacity)` gives the state. `examples` [n, d] show the scale of
            the features and are not learnt; `capacity` is the most samples that will be.
        predict: `(state, features)` gives a score for each class; the highest is the answer.
        update: `(state, features, label)` gives the next state.
        answer_all: Optional: `(first state, features [n, d], labels [n])` gives the answers that
            `predict` and `update` would give in turn, only sooner.
    """

    init: Callable[[Array, int, int], State]
    predict: Callable[[State, Array], Array]
    update: Callable[[State, Array, Array], State]
    answer_all: Callable[[State, Array, Array], Array] | None = None


class Scaling(NamedTuple):
    """Brings features to mean 0 and total variance 1, so that options suit any units."""

    centre: Array
    factor: Array

    @classmethod
    def of(cls, examples: Array) -> "Scaling":
        variance = examples.var(0).sum()
        return cls(examples.mean(0), jnp.where(variance > 0, lax.rsqrt(variance), 1))

    def __call__(self, features: Array) -> Array:
        return (features - self.centre) * self.factor


def passive_aggressive(*, cost: float = 0.25) -> OnlineLearner:
    """PA-I (Crammer et al., 2006): the least step, up to `cost`, that gives a margin of 1."""

    def direction(scores: Array, right: Array, inputs: Array) -> Array:
        rivals = jnp.where(right, -jnp.inf, scores)
        loss = jnp.maximum(1 - scores @ right + rivals.max(), 0)
        step = jnp.minimum(cost, loss / (2 * inputs @ inputs))
        return step * (right - jax.nn.one_hot(rivals.argmax(), len(scores)))

    return _linear(direction)


def softmax(*, rate: float = 1.0) -> OnlineLearner:
    """Softmax regression, with one step of gradient descent at `rate` for each sample."""
    return _linear(lambda scores, right, _: rate * (right - jax.nn.softmax(scores)))


def knn(*, neighbours: int = 3) -> OnlineLearner:
    """The nearest of all the samples so far vote, each by its inverse squared distance."""
    require(neighbours >= 1, "learner.knn.neighbours must be 1 or more.")

    def init(examples: Array, classes: int, capacity: int) -> State:
        points = jnp.zeros((capacity, examples.shape[1]))
        lengths, labels = jnp.full(capacity, jnp.inf), jnp.zeros((capacity, classes))
        return Scaling.of(examples), points, lengths, labels, jnp.zeros((), jnp.int32)

    def votes(distances: Array, labels: Array) -> Array:
        nearness, rows = lax.top_k(-distances, min(neighbours, len(labels)))
        return (labels[rows] / jnp.maximum(-nearness, 1e-6)[:, None]).sum(0)

    def predict(state: State, features: Array) -> Array:
        scaling, points, lengths, labels, _ = state
        point = scaling(features)
        return votes(lengths - 2 * product(points, point) + (point**2).sum(), labels)

    def update(state: State, features: Array, label: Array) -> State:
        scaling, *stored, count = state
        new = (
            (point := scaling(features)),
            (point**2).sum(),
            jax.nn.one_hot(label, stored[2].shape[1]),
        )
        return scaling, *(x.at[count].set(y) for x, y in zip(stored, new, strict=True)), count + 1

    def answer_all(state: State, features: Array, labels: Array) -> Array:
        points, one_hot = state[0](features), jax.nn.one_hot(labels, state[3].shape[1])
        lengths, numbers = (points**2).sum(1), jnp.arange(len(points))

        def answer(i: Array) -> Array:
            distances = lengths - 2 * product(points[i], points.T) + lengths[i]
            return votes(jnp.where(numbers < i, distances, jnp.inf), one_hot).argmax()

        return lax.map(answer, numbers, batch_size=64)

    return OnlineLearner(init, predict, update, answer_all)


@functools.partial(jax.jit, static_argnums=(0, 3, 4))
def answers(
    learner: OnlineLearner, features: Array, labels: Array, known: int, classes: int
) -> Array:
    """The answer to each sample after the first `known`, given before its label is revealed."""

    def step(state: State, sample: tuple[Array, Array]) -> tuple[State, Array]:
        return learner.update(state, *sample), learner.predict(state, sample[0]).argmax()

    start = learner.init(features[:known], classes, len(labels))
    if learner.answer_all:
        return learner.answer_all(start, features, labels)[known:]
    return lax.scan(step, start, (features, labels))[1][known:]


def _linear(direction: Callable[[Array, Array, Array], Array]) -> OnlineLearner:
    """`direction(scores, one-hot label, inputs)` is how much of the inputs each class gains."""

    def init(examples: Array, classes: int, capacity: int) -> State:
        return Scaling.of(examples), jnp.zeros((classes, examples.shape[1] + 1))

    def inputs_of(scaling: Scaling, features: Array) -> Array:
        return jnp.append(scaling(features), 0.3)  # The bias, weaker than the features' length 1.

    def predict(state: State, features: Array) -> Array:
        return (state[1] * inputs_of(state[0], features)).sum(1)

    def update(state: State, features: Array, label: Array) -> State:
        (scaling, weights), scores = state, predict(state, features)
        inputs, right = inputs_of(scaling, features), jax.nn.one_hot(label, len(weights))
        return scaling, weights + jnp.outer(direction(scores, right, inputs), inputs)

    return OnlineLearner(init, predict, update)
