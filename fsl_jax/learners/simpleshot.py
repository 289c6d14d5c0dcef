"""Wang, Chao, Weinberger and van der Maaten, 2019, "SimpleShot"."""

import flax.linen as nn
import jax
from jax import Array

from fsl_jax.learners.base import Learner, Queries, Support, Variables
from fsl_jax.learners.centring import normalised_learner
from fsl_jax.learners.geometry import class_means, closeness, product, unit

_SHARPNESS = 10.0  # It sets the reported loss, and changes no prediction.


def simpleshot(
    backbone: nn.Module, *, centre: bool = True, cosine: bool = False, views: int = 1
) -> Learner:
    """The nearest class mean among features of length 1. Inductive.

    Args:
        backbone: The feature extractor.
        centre: First subtract the mean feature of the training classes.
        cosine: Compare by angle, as EasyFSL does, and not by distance. They differ from 2 shots on.
        views: Average each image's features over this many mirrored and shifted copies.
    """

    def adapt(
        variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> Array:
        return class_means(support)

    def predict(variables: Variables, means: Array, queries: Queries, key: Array) -> Array:
        if cosine:
            return jax.nn.log_softmax(_SHARPNESS * product(queries.inputs, unit(means).T))
        return jax.nn.log_softmax(_SHARPNESS / 2 * closeness(queries.inputs, means))

    return normalised_learner(backbone, adapt, predict, centre, views=views)
