"""Snell, Swersky and Zemel, 2017, "Prototypical Networks for Few-shot Learning"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.errors import require
from fsl_jax.learners.base import Learner, Queries, Support, Variables, feature_learner
from fsl_jax.learners.geometry import class_means, closeness


def protonet(
    backbone: nn.Module, *, scale: float = 1.0, learn_scale: bool = False, per_feature: bool = False
) -> Learner:
    """Scores each class by -scale * |query - mean of the class's support|². Inductive.

    Args:
        backbone: The feature extractor.
        scale: Multiplies the logits. It shapes training, but changes no prediction.
        learn_scale: Multiply by a trained scalar too, which starts at 1.
        per_feature: Divide by the number of features, as MetaOptNet's recipe does.
    """
    require(scale > 0, f"learner.protonet.scale is {scale}; it must be above 0.")

    def init_head(key: Array, features: int, ways: int) -> dict[str, Array]:
        return {"scale": jnp.ones(())} if learn_scale else {}

    def adapt(
        variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> Array:
        return class_means(support)

    def predict(variables: Variables, prototypes: Array, queries: Queries, key: Array) -> Array:
        factor = scale * variables["head"].get("scale", 1)
        if per_feature:
            factor /= prototypes.shape[1]
        return jax.nn.log_softmax(factor * closeness(queries.inputs, prototypes))

    return feature_learner(backbone, adapt, predict, init_head)
