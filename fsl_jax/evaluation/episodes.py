"""Scores a learner on fixed episodes, encoding each image that they use once."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax import losses, parallel
from fsl_jax.data.sampling import Draw, Shape
from fsl_jax.errors import require
from fsl_jax.evaluation.encoding import Encoder
from fsl_jax.keys import purpose_key
from fsl_jax.learners.base import Learner, Queries, Support, Tree, Variables
from fsl_jax.progress import progress_bar


class Episodes(NamedTuple):
    """A list of episodes of one shape."""

    shape: Shape
    draw: Draw


class Scores(NamedTuple):
    """Each episode's accuracy and mean query cross-entropy: [episodes]."""

    accuracy: np.ndarray
    loss: np.ndarray


def split_episode(inputs: Tree, labels: Array, shape: Shape) -> tuple[Support, Queries, Array]:
    """What a learner may see of one drawn episode, and apart from that the query labels."""
    size = shape.support_size
    support_inputs = jax.tree.map(lambda x: x[:size], inputs)
    query_inputs = jax.tree.map(lambda x: x[size:], inputs)
    support = Support(support_inputs, labels[:size], jnp.ones(size, bool), shape.ways)
    return support, Queries(query_inputs, jnp.ones(len(labels) - size, bool)), labels[size:]


class Evaluator:
    """Scores any number of sets of variables on the same episodes, and compiles once.

    Args:
        learner: The method.
        variables: Only their shapes are read.
        images: uint8 [n, size, size, channels], which the episodes index.
        episode_lists: Equally long lists, such as one for each shot count. They share features.
        seed: Of the learner's own random choices.
        resources: Limits on devices and memory.
    """

    def __init__(
        self,
        learner: Learner,
        variables: Variables,
        images: np.ndarray,
        episode_lists: Sequence[Episodes],
        seed: int,
        resources: parallel.Resources,
    ) -> None:
        self._lists = episode_lists
        self._encoder = Encoder(learner, variables, images, resources)
        indices = np.concatenate([episodes.draw.indices for episodes in episode_lists], axis=1)
        self._blocks = _blocks(indices, self._encoder.capacity)
        longest = max(len(numbers) for numbers, _ in self._blocks)
        self._scorers = [
            _scorer(learner, variables, self._encoder.output, shape, longest, seed, resources)
            for shape, _ in episode_lists
        ]

    def __call__(self, variables: Variables, label: str = "Evaluating") -> list[Scores]:
        parts: list[list[Scores]] = [[] for _ in self._lists]
        total = sum(len(episodes.draw.indices) for episodes in self._lists)
        with progress_bar(label, total, "episode") as bar:
            for numbers, rows in self._blocks:
                table = self._encoder(variables, rows)
                for episodes, scorer, scores in zip(self._lists, self._scorers, parts, strict=True):
                    places = np.searchsorted(rows, episodes.draw.indices[numbers])
                    draw = Draw(places.astype(np.int32), episodes.draw.labels[numbers])
                    for part in scorer(variables, table, draw, numbers):
                        require(
                            np.isfinite(part.loss).all(),
                            f"{label}: the loss of a {episodes.shape.shots}-shot episode is not "
                            "finite. If the learner adapts by gradient descent, lower its rate.",
                        )
                        scores.append(part)
                        bar.update(len(part.loss))
        return [Scores(*map(np.concatenate, zip(*scores, strict=True))) for scores in parts]


def _blocks(indices: np.ndarray, capacity: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cuts episodes into runs whose features fit the budget: (episode numbers, sorted image rows).

    The rows are padded to one length, so that one compiled program serves every run.
    """
    count = 1
    while True:
        runs = np.array_split(np.arange(len(indices)), count)
        rows = [np.unique(indices[run]) for run in runs]
        most = max(map(len, rows))
        if most <= capacity or count == len(indices):
            padded = [np.pad(each, (0, most - len(each)), "edge") for each in rows]
            return list(zip(runs, padded, strict=True))
        count = min(math.ceil(count * most / capacity), len(indices))


def _scorer(
    learner: Learner,
    variables: Variables,
    encoded: Tree,
    shape: Shape,
    count: int,
    seed: int,
    resources: parallel.Resources,
) -> Callable[[Variables, Tree, Draw, np.ndarray], Iterator[Scores]]:
    """A function that scores episodes on a table of features, one chunk a device at a time."""

    @jax.jit
    def score(variables: Variables, inputs: Tree, labels: Array, key: Array) -> tuple[Array, Array]:
        support, queries, answers = split_episode(inputs, labels, shape)
        adapt_key, predict_key = jax.random.split(key)
        adapted = learner.adapt(variables, support, adapt_key)
        log_probabilities = learner.predict(variables, adapted, queries, predict_key)
        chex.assert_shape(log_probabilities, (len(answers), shape.ways))
        correct = (log_probabilities.argmax(1) == answers).sum()
        return correct, losses.cross_entropy(log_probabilities, answers)

    def gather_and_score(shared: Tree, episode: Tree) -> tuple[Array, Array]:
        (variables, table, seed), ((places, labels), number) = shared, episode
        inputs = jax.tree.map(
            lambda rows, like: rows[places].reshape(-1, *like.shape), table, encoded
        )
        return score(
            variables, inputs, labels, jax.random.fold_in(purpose_key(seed, "evaluation"), number)
        )

    def episode_bytes() -> int:
        size = shape.ways * (shape.shots + shape.queries)
        inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), encoded)
        labels, key = np.zeros(size, np.int32), jax.eval_shape(jax.random.key, 0)
        return parallel.working_bytes(score, variables, inputs, labels, key)

    plan = parallel.make_plan(count, episode_bytes, resources)._replace(chunks=1)
    call = jax.jit(functools.partial(parallel.map_episodes, plan, gather_and_score))

    def scorer(
        variables: Variables, table: Tree, draw: Draw, numbers: np.ndarray
    ) -> Iterator[Scores]:
        shared = jax.device_put((variables, table, np.uint32(seed)), plan.replicated)
        starts = range(0, len(numbers), plan.slots)
        chosen = (plan.numbers(start, len(numbers)) for start in starts)
        results = (call(shared, ((draw.indices[i], draw.labels[i]), numbers[i])) for i in chosen)
        for start, result in zip(starts, parallel.one_ahead(results), strict=True):
            correct, loss = (np.asarray(each)[: len(numbers) - start] for each in result)
            yield Scores(correct / (shape.ways * shape.queries), loss.astype(np.float64))

    return scorer
