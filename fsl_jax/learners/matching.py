"""Vinyals et al., 2016, "Matching Networks for One Shot Learning"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.errors import require
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Support,
    Variables,
    feature_learner,
    keep_support,
)
from fsl_jax.learners.geometry import cosines


def matching(backbone: nn.Module, *, scale: float = 10.0) -> Learner:
    """Each support image votes with the softmax of `scale` times its cosine. Inductive.

    This is the paper's form without full-context embeddings.
    """
    require(scale > 0, f"learner.matching.scale is {scale}; it must be above 0.")

    def predict(variables: Variables, support: Support, queries: Queries, key: Array) -> Array:
        attention = scale * cosines(queries.inputs, support.inputs)
        is_member = support.one_hot.T > 0
        votes = jax.nn.logsumexp(jnp.where(is_member, attention[:, None], -jnp.inf), axis=2)
        return jax.nn.log_softmax(votes)

    return feature_learner(backbone, keep_support, predict)
