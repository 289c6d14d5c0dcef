"""The graph network of Garcia and Bruna (2018), "Few-Shot Learning with Graph Neural Networks"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.learners.base import Queries, Support
from fsl_jax.learners.geometry import weighted_means
from fsl_jax.learners.tuning import minibatches

MOST_NODES_A_CLASS = 25


class GraphHead(nn.Module):
    """Classifies queries in graphs that each hold the whole support set and `ways` queries.

    The queries of a graph are drawn at random. Cai and Shen (2020) take one from each true class,
    which tells the network that their labels differ.

    Attributes:
        width: Of the edges' last hidden layers. Nodes start with 4/3 as many values.
    """

    width: int = 96

    @nn.compact
    def __call__(self, support: Support, queries: Queries, key: Array) -> Array:
        """Log-probabilities [m, ways], from features [n, d] and [m, d]."""
        ways, size = support.ways, len(support.mask)
        embedded = nn.Dense(4 * self.width // 3)(jnp.concatenate([support.inputs, queries.inputs]))
        embedded = SetNorm()(embedded, jnp.concatenate([support.mask, queries.mask]))
        known, known_mask = support_nodes(embedded[:size], support)
        rows, is_query = minibatches(key, queries.mask, 1, ways)
        unknown = jnp.pad(embedded[size:], ((0, 0), (0, ways)))[rows]
        nodes = jnp.concatenate([jnp.tile(known, (len(rows), 1, 1)), unknown], 1)
        mask = jnp.concatenate([known_mask & is_query.any(1, keepdims=True), is_query], 1)
        for _ in range(2):
            added = GraphLayer(self.width, self.width // 2)(nodes, mask)
            nodes = jnp.concatenate([nodes, nn.leaky_relu(SetNorm()(added, mask))], -1)
        logits = GraphLayer(self.width, ways)(nodes, mask)[:, len(known) :].reshape(-1, ways)
        places = jnp.argsort(rows.ravel()[: len(queries.mask)])
        return jax.nn.log_softmax(logits[places])


class GraphLayer(nn.Module):
    """A linear map of each node and of its neighbours' mean, weighted by learnt edges."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, nodes: Array, mask: Array) -> Array:
        """`nodes` is [graphs, n, d], and `mask` [graphs, n]."""
        pairs = mask[:, :, None] & mask[:, None]
        edges = jnp.abs(nodes[:, :, None] - nodes[:, None])
        for factor in (2, 2, 1, 1):
            edges = nn.Dense(factor * self.width, use_bias=False)(edges)
            edges = nn.leaky_relu(SetNorm()(edges, pairs))
        is_edge = pairs & ~jnp.eye(mask.shape[1], dtype=bool)
        weights = jax.nn.softmax(jnp.where(is_edge, nn.Dense(1)(edges)[..., 0], -1e8))
        return nn.Dense(self.outputs)(jnp.concatenate([nodes, weights @ nodes], -1))


class SetNorm(nn.Module):
    """BatchNorm that always uses the statistics of the marked rows, and keeps none."""

    @nn.compact
    def __call__(self, values: Array, mask: Array) -> Array:
        """`values` is [..., d], and `mask` [...]."""
        rows, weights = values.reshape(mask.size, -1), mask.ravel() / jnp.maximum(mask.sum(), 1)
        mean = jnp.matmul(weights, rows, precision="highest")
        variance = jnp.matmul(weights, (rows - mean) ** 2, precision="highest")
        scale = self.param("scale", nn.initializers.ones, rows.shape[1])
        bias = self.param("bias", nn.initializers.zeros, rows.shape[1])
        return (values - mean) * (scale * jax.lax.rsqrt(variance + 1e-5)) + bias


def support_nodes(embedded: Array, support: Support) -> tuple[Array, Array]:
    """Embeddings beside one-hot labels, and their mask. Past 25 shots, i and i + 25 share one."""
    one_hot = support.one_hot
    nodes = jnp.concatenate([embedded, one_hot], 1)
    if len(nodes) <= support.ways * MOST_NODES_A_CLASS:
        return nodes, support.mask
    ranks = (one_hot * (one_hot.cumsum(0) - 1)).sum(1).astype(int)
    shared = support.labels * MOST_NODES_A_CLASS + ranks % MOST_NODES_A_CLASS
    members = jax.nn.one_hot(shared, support.ways * MOST_NODES_A_CLASS).T * support.mask
    return weighted_means(nodes, members), members.any(1)
