"""CL2N (Wang et al., 2019): subtract the training classes' mean feature, then scale to length 1."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.augment import VIEWS, fixed_view
from fsl_jax.learners.base import Adapt, Learner, Predict, Support, Variables, feature_learner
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

    def encode(variables: Variables, images: Array) -> Array:
        stack = jnp.stack([fixed_view(images, *view) for view in VIEWS[:views]])
        features = lax.map(functools.partial(plain.encode, variables), stack).mean(0)
        return unit(features - variables["head"].get("centre", 0))

    return plain._replace(encode=encode, calibrate=calibrate if centre else None)
