"""What a learner is: pure functions of one episode, with `jit` and `vmap` left to the caller."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import chex
import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.parallel import over_images

Tree = Any
Variables = dict[str, Tree]
"""`{"backbone": Linen collections, "head": the learner's own parameters}`."""


@flax.struct.dataclass
class Support:
    """Labelled examples.

    Attributes:
        inputs: What `encode` returned, with leaves [n, ...].
        labels: [n], from 0 to `ways - 1`.
        mask: [n], false for padding, so that classes may differ in size.
        ways: The number of classes; static under `jit`.
    """

    inputs: Tree
    labels: Array
    mask: Array
    ways: int = flax.struct.field(pytree_node=False)

    @property
    def one_hot(self) -> Array:
        """[n, ways], with zero rows for padding."""
        chex.assert_equal_shape([self.labels, self.mask])
        chex.assert_tree_shape_prefix(self.inputs, self.labels.shape)
        return jax.nn.one_hot(self.labels, self.ways) * self.mask[:, None]


class Queries(NamedTuple):
    """Unlabelled examples in random order: `inputs` with leaves [m, ...], and a `mask` [m]."""

    inputs: Tree
    mask: Array


class Adapt(Protocol):
    def __call__(
        self, variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> Tree: ...


Predict = Callable[[Variables, Tree, Queries, Array], Array]
Rehearse = Callable[[Variables, Support, Queries, Array], tuple[Array, Tree]]


class Learner(NamedTuple):
    """A few-shot method.

    Attributes:
        init: `(key, images, ways)` gives the variables.
        encode: `(variables, images)` gives the inputs of `adapt` and `predict`. It treats each
            image alone and is deterministic, so its results are cached.
        adapt: `(variables, support, key, unlabeled=None)` gives what was learnt from the support.
        predict: `(variables, adapted, queries, key)` gives log-probabilities [m, ways].
        rehearse: `(variables, support, queries, key)`, where the inputs are images, runs one
            training episode. It gives log-probabilities and the backbone's new running
            statistics. None if the learner is not trained on episodes.
        transductive: Whether one query can affect the prediction for another.
        fixed_ways: Whether the variables suit only the number of classes given to `init`.
        splits_images: Whether `rehearse` can spread one episode over several devices.
    """

    init: Callable[[Array, Array, int], Variables]
    encode: Callable[[Variables, Array], Tree]
    adapt: Adapt
    predict: Predict
    rehearse: Rehearse | None = None
    transductive: bool = False
    fixed_ways: bool = False
    splits_images: bool = False


InitHead = Callable[[Array, int, int], Tree]


def initialiser(
    backbone: nn.Module, init_head: InitHead | None = None
) -> Callable[[Array, Array, int], Variables]:
    """A learner's `init`, from `init_head(key, feature count, ways)`."""

    def init(key: Array, images: Array, ways: int) -> Variables:
        backbone_key, head_key = jax.random.split(key)
        features, collections = backbone.init_with_output(backbone_key, images, None)
        chex.assert_shape(features, (len(images), None))
        head = init_head(head_key, features.shape[1], ways) if init_head else {}
        return {"backbone": collections, "head": head}

    return init


def feature_learner(
    backbone: nn.Module,
    adapt: Adapt,
    predict: Predict,
    init_head: InitHead | None = None,
    *,
    transductive: bool = False,
    fixed_ways: bool = False,
) -> Learner:
    """A learner whose `adapt` and `predict` see only the backbone's features, [n, d].

    It is trained by differentiating through both, with BatchNorm over the whole episode.
    """

    def encode(variables: Variables, images: Array) -> Array:
        return apply_backbone(backbone, variables["backbone"], images, None)[0]

    def rehearse(
        variables: Variables, support: Support, queries: Queries, key: Array
    ) -> tuple[Array, Tree]:
        images = jnp.concatenate([support.inputs, queries.inputs])
        mask = jnp.concatenate([support.mask, queries.mask])
        features, statistics = training_features(backbone, variables["backbone"], images, mask)
        support_features, query_features = jnp.split(features, [len(support.mask)])
        adapt_key, predict_key = jax.random.split(key)
        adapted = adapt(
            variables,
            Support(support_features, support.labels, support.mask, support.ways),
            adapt_key,
        )
        queries = Queries(query_features, queries.mask)
        return predict(variables, adapted, queries, predict_key), statistics

    init = initialiser(backbone, init_head)
    traits = transductive, fixed_ways, splits_images(backbone)
    return Learner(init, encode, adapt, predict, rehearse, *traits)


def apply_backbone(
    backbone: nn.Module,
    collections: Tree,
    inputs: Array,
    batch_mask: Array | None,
    method: str = "__call__",
) -> tuple[Array, Tree]:
    """The backbone's output, and its running statistics: all its collections but `params`."""
    mutable = [name for name in collections if name != "params"]
    return backbone.apply(collections, inputs, batch_mask, mutable=mutable, method=method)


def splits_images(backbone: nn.Module) -> bool:
    return getattr(backbone, "splits_images", False)


def training_features(
    backbone: nn.Module, collections: Tree, images: Array, mask: Array
) -> tuple[Array, Tree]:
    """`apply_backbone` with batch statistics, on as many devices as the plan gives this batch."""
    return over_images(functools.partial(apply_backbone, backbone, collections), images, mask)


def keep_images(variables: Variables, images: Array) -> Array:
    """The `encode` of a learner that adapts the whole backbone, and so can cache nothing."""
    return images
