"""Scores a learner on fixed episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax import losses, parallel
from fsl_jax.data.sampling import Draw, Episodes, Shape, query_order
from fsl_jax.errors import require
from fsl_jax.evaluation.encoding import Encoder
from fsl_jax.evaluation.mapping import EpisodeMap, Task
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
        self._answers = [draw.labels[:, shape.support_size :] for shape, draw in episode_lists]
        encoder = Encoder(learner.encode, variables, images, resources)
        # A user's list may have its queries class by class, which would give their labels away.
        self._orders = list(map(query_order, episode_lists))
        tasks = [
            scoring_task(learner, each) for each in map(_reordered, episode_lists, self._orders)
        ]
        self._map = EpisodeMap(encoder, variables, tasks, seed, resources)

    def __call__(self, variables: Variables, label: str = "Evaluating") -> list[Scores]:
        def check(part: Tree) -> None:
            require(
                np.isfinite(part[0]).all(),
                f"{label}: the loss of an episode is not finite. If the learner adapts by gradient "
                "descent, lower its rate.",
            )

        scores, results = [], self._map(variables, label, check)
        for (loss, given), order, answers in zip(results, self._orders, self._answers, strict=True):
            predictions = np.empty_like(given)
            np.put_along_axis(predictions, order, given, axis=1)
            scores.append(Scores((predictions == answers).mean(1), loss.astype(float), predictions))
        return scores


def scoring_task(learner: Learner, episodes: Episodes) -> Task:
    """Gives each episode's loss and predictions."""
    shape, draw = episodes

    def score(variables: Variables, inputs: Tree, labels: Array, key: Array) -> tuple[Array, Array]:
        support, queries, answers = split_episode(inputs, labels, shape)
        adapt_key, predict_key = jax.random.split(key)
        adapted = learner.adapt(variables, support, adapt_key)
        log_probabilities = learner.predict(variables, adapted, queries, predict_key)
        chex.assert_shape(log_probabilities, (len(answers), shape.ways))
        predictions = log_probabilities.argmax(1).astype(jnp.int16)
        return losses.cross_entropy(log_probabilities, answers), predictions

    return Task(score, draw.indices, draw.labels)


def _reordered(episodes: Episodes, order: np.ndarray) -> Episodes:
    size = episodes.shape.support_size
    parts = ((x[:, :size], np.take_along_axis(x[:, size:], order, axis=1)) for x in episodes.draw)
    return Episodes(episodes.shape, Draw(*map(np.hstack, parts)))
