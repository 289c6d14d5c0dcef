"""CL2N (Wang et al., 2019): subtract the training classes' mean feature, then scale to length 1."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fsl_jax.learners.base import Adapt, Learner, Predict, Support, Variables, feature_learner
from fsl_jax.learners.geometry import masked_mean, unit


def normalised_learner(
    backbone: nn.Module, adapt: Adapt, predict: Predict, centre: bool, transductive: bool = False
) -> Learner:
    """A head on frozen features of length 1, which are first centred if `centre`."""

    def init_head(key: Array, features: int, ways: int) -> dict[str, Array]:
        return {"centre": jnp.zeros(features)} if centre else {}

    def calibrate(variables: Variables, base: Support) -> Variables:
        return variables | {"head": {"centre": masked_mean(base.inputs, base.mask)}}

    plain = feature_learner(
        backbone, adapt, predict, init_head, transductive=transductive, episodic=False
    )

    def encode(variables: Variables, images: Array) -> Array:
        return unit(plain.encode(variables, images) - variables["head"].get("centre", 0))

    return plain._replace(encode=encode, calibrate=calibrate if centre else None)
