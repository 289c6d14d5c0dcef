"""CL2N (Wang et al., 2019): subtract the training classes' mean feature, then scale to length 1."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fsl_jax.backbones.stages import Embedded
from fsl_jax.learners.base import (
    Adapt,
    Learner,
    Predict,
    Support,
    Variables,
    feature_learner,
    frozen_encode,
)
from fsl_jax.learners.geometry import masked_mean, unit


def normalised_learner(
    backbone: nn.Module,
    adapt: Adapt,
    predict: Predict,
    centre: bool,
    transductive: bool = False,
    views: int = 1,
) -> Learner:
    """A head on frozen features: averaged over `views`, centred if `centre`, and of length 1."""

    def init_head(key: Array, features: int, ways: int) -> dict[str, Array]:
        return {"centre": jnp.zeros(features)} if centre else {}

    def calibrate(variables: Variables, base: Support) -> Variables:
        return variables | {"head": {"centre": masked_mean(base.inputs, base.mask)}}

    plain = feature_learner(
        backbone, adapt, predict, init_head, transductive=transductive, episodic=False
    )

    def finish(variables: Variables, embedded: Embedded) -> Array:
        return unit(embedded.features - variables["head"].get("centre", 0))

    encode = frozen_encode(backbone, finish, views)
    return plain._replace(encode=encode, calibrate=calibrate if centre else None)
