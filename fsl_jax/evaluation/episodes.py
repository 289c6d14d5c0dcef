"""Scores a learner on fixed episodes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax import losses, parallel
from fsl_jax.data.image_set import Pixels
from fsl_jax.data.sampling import Draw, Episodes, Shape, query_order
from fsl_jax.errors import require
from fsl_jax.evaluation.feature_cache import FeatureCache
from fsl_jax.evaluation.mapping import EpisodeMap, Function, Task, joined
from fsl_jax.learners.base import Learner, Queries, Support, Tree, Variables


class Scores(NamedTuple):
    """Accuracy and mean query cross-entropy, [episodes], and the answers, [episodes, queries]."""

    accuracy: np.ndarray
    loss: np.ndarray
    predictions: np.ndarray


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
        episode_lists: For example, one for each shot count. They share features.
        seed: Of the learner's own random choices.
        resources: Limits on devices and memory.
        unlabeled: [episodes, images], the rows that episode `i` of any list gets without labels.
        cache: Keeps features between runs.
    """

    def __init__(
        self,
        learner: Learner,
        variables: Variables,
        images: Pixels,
        episode_lists: Sequence[Episodes],
        seed: int,
        resources: parallel.Resources,
        unlabeled: np.ndarray | None = None,
        cache: FeatureCache | None = None,
    ) -> None:
        self._answers = [draw.labels[:, shape.support_size :] for shape, draw in episode_lists]
        # A user's list may have its queries class by class, which would give their labels away.
        self._orders = list(map(query_order, episode_lists))
        lists = map(_reordered, episode_lists, self._orders)
        tasks = [scoring_task(learner, episodes, unlabeled) for episodes in lists]
        self._map = EpisodeMap(learner.encode, variables, images, tasks, seed, resources, cache)

    def __call__(self, variables: Variables, label: str = "Evaluating") -> list[Scores]:
        return joined(self.parts(variables, label, [0] * len(self._answers)))

    def parts(
        self, variables: Variables, label: str, done: Sequence[int]
    ) -> Iterator[tuple[int, Scores]]:
        """Yields a list's number and its next scores, from episode `done[number]` on."""
        counts = list(done)
        for number, (loss, given) in self._map.parts(variables, label, done):
            require(
                np.isfinite(loss).all(),
                f"{label}: the loss of an episode is not finite. If the learner adapts by gradient "
                "descent, lower its rate.",
            )
            episodes = slice(counts[number], counts[number] + len(loss))
            counts[number] = episodes.stop
            predictions = np.empty_like(given)
            np.put_along_axis(predictions, self._orders[number][episodes], given, axis=1)
            accuracy = (predictions == self._answers[number][episodes]).mean(1)
            yield number, Scores(accuracy, loss.astype(float), predictions)


def scoring_task(learner: Learner, episodes: Episodes, unlabeled: np.ndarray | None = None) -> Task:
    shape, (indices, labels) = episodes
    if unlabeled is not None:
        indices = np.hstack([indices, unlabeled], dtype=np.int32)
    return Task(_shared_scorer(learner, shape), indices, labels)


def scorer(learner: Learner, shape: Shape) -> Function:
    """Gives an episode's loss and predictions. Images beyond its labels are the unlabelled ones."""

    def score(variables: Variables, inputs: Tree, labels: Array, key: Array) -> tuple[Array, Array]:
        labelled = jax.tree.map(lambda x: x[: len(labels)], inputs)
        support, queries, answers = split_episode(labelled, labels, shape)
        others = jax.tree.map(lambda x: x[len(labels) :], inputs)
        count = len(jax.tree.leaves(others)[0])
        unlabeled = [Queries(others, jnp.ones(count, bool))] if count else []
        adapt_key, predict_key = jax.random.split(key)
        adapted = learner.adapt(variables, support, adapt_key, *unlabeled)
        log_probabilities = learner.predict(variables, adapted, queries, predict_key)
        chex.assert_shape(log_probabilities, (len(answers), shape.ways))
        predictions = log_probabilities.argmax(1).astype(jnp.int16)
        return losses.cross_entropy(log_probabilities, answers), predictions

    return score


# So that data sets share one trace and one compiled program.
_shared_scorer: Callable[..., Function] = functools.lru_cache(maxsize=8)(scorer)


def _reordered(episodes: Episodes, order: np.ndarray) -> Episodes:
    size = episodes.shape.support_size
    parts = ((x[:, :size], np.take_along_axis(x[:, size:], order, axis=1)) for x in episodes.draw)
    return Episodes(episodes.shape, Draw(*map(np.hstack, parts)))
