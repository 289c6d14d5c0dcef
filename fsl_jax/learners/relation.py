"""Sung et al., 2018, "Learning to Compare: Relation Network for Few-Shot Learning"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.backbones.convolution import convolve
from fsl_jax.backbones.layers import Backbone, he_normal
from fsl_jax.errors import require
from fsl_jax.learners.base import Learner, Queries, Support, Tree, Variables, feature_learner
from fsl_jax.learners.geometry import weighted_means


class Comparator(nn.Module):
    """Two convolutions and two dense layers that score each pair of a query and a class."""

    width: int

    @nn.compact
    def __call__(self, queries: Array, classes: Array) -> Array:
        """Maps [m, height, width, channels] and [ways, height, width, channels] to [m, ways]."""

        shape = (3, 3, queries.shape[-1], self.width)
        for_queries = self.param("query", he_normal, shape)
        for_classes = self.param("class", lambda _: -for_queries)  # It starts on differences.
        for_pairs = self.param("pair", he_normal, (3, 3, self.width, self.width))

        # The convolution of a concatenated pair is a sum, so each side is convolved only once.
        pairs = convolve(queries, for_queries)[:, None] + convolve(classes, for_classes)
        pairs = nn.relu(convolve(nn.relu(lax.collapse(pairs, 0, 2)), for_pairs))
        scores = nn.Dense(1, use_bias=False)(nn.relu(nn.Dense(self.width)(pairs.mean((1, 2)))))
        return scores.reshape(len(queries), len(classes))


def relation(backbone: nn.Module, *, width: int = 64) -> Learner:
    """A trained network compares a query's feature maps with each class's mean maps.

    Unlike the paper's, it has no BatchNorm of its own, which keeps it inductive, and is trained by
    cross-entropy (as in Chen et al., 2019).

    Args:
        backbone: The feature extractor.
        width: Channels of the comparing network.
    """
    require(width >= 1, f"learner.relation.width is {width}; it must be 1 or more.")
    require(
        isinstance(backbone, Backbone),
        "The relation network needs a backbone that subclasses fsl_jax.Backbone.",
    )
    comparator = Comparator(width)

    def init_head(key: Array, channels: int, ways: int) -> Tree:
        blank = jnp.zeros((1, 1, 1, channels))
        return comparator.init(key, blank, blank)["params"]

    def adapt(
        variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> Array:
        means = weighted_means(lax.collapse(support.inputs, 1), support.one_hot.T)
        return means.reshape(support.ways, *support.inputs.shape[1:])

    def predict(variables: Variables, means: Array, queries: Queries, key: Array) -> Array:
        scores = comparator.apply({"params": variables["head"]}, queries.inputs, means)
        return jax.nn.log_softmax(jnp.asarray(scores))

    return feature_learner(backbone, adapt, predict, init_head, method="maps")
