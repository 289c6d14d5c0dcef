"""Label propagation (Zhou et al., 2004) among queries, as Liu et al. (2020, FTEM) use it."""

import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.learners.geometry import masked_mean, product
from fsl_jax.learners.solving import solve_positive

_NEIGHBOURS, _ALPHA = 10, 0.5


def propagate_labels(log_probabilities: Array, features: Array, mask: Array) -> Array:
    """Spreads each class's most confident predictions over the graph of nearest neighbours.

    Args:
        log_probabilities: [m, ways]. Each class keeps its highest `m / ways`.
        features: [m, d].
        mask: [m], false for padding.

    Returns:
        The logarithms of scores [m, ways], which do not sum to 1.
    """
    count, ways = log_probabilities.shape
    # Ranked as logarithms, since confident probabilities all round to 1.
    ranked = jnp.where(mask[:, None], log_probabilities, -jnp.inf)
    weakest = -jnp.sort(-ranked, axis=0)[jnp.maximum(mask.sum() // ways, 1) - 1]
    seeds = jnp.where(ranked >= weakest, jnp.exp(ranked), 0)
    weights = neighbour_weights(features, mask)
    scale = lax.rsqrt(weights.sum(1, keepdims=True))
    spread = solve_positive(jnp.eye(count) - _ALPHA * scale * weights * scale.T, seeds)
    # A query that no seed reaches keeps its own opinion.
    return jnp.logaddexp(jnp.log(jnp.maximum(spread, 0)), log_probabilities + jnp.log(1e-6))


def neighbour_weights(features: Array, mask: Array) -> Array:
    """[m, m]: a Gaussian of the distance where either is among the other's nearest, else 0."""
    centred = features - masked_mean(features, mask)
    lengths = (centred**2).sum(1)
    distances = jnp.maximum(lengths[:, None] + lengths - 2 * product(centred, centred.T), 0)
    is_self, is_real = jnp.eye(len(mask), dtype=bool), mask[:, None] & mask
    distances = jnp.where(is_self, 0, distances)
    farthest = jnp.sort(jnp.where(is_real, distances, jnp.inf))[:, :_NEIGHBOURS][:, -1:]
    is_near = is_real & (distances <= farthest)
    bandwidth = jnp.maximum(distances.mean(where=is_near), 1e-12)
    return jnp.where(is_near | is_near.T | is_self, jnp.exp(-distances / (2 * bandwidth)), 0)
