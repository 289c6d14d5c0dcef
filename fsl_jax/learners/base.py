"""What a learner is: pure functions of one episode, with `jit` and `vmap` left to the caller."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import chex
import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.augment import VIEWS, fixed_view
from fsl_jax.backbones.layers import CONSTANTS, TRAINING
from fsl_jax.backbones.stages import Embedded, embed
from fsl_jax.errors import require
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


class Rehearsal(NamedTuple):
    """The outcome of one training episode.

    Attributes:
        log_probabilities: Of the queries, [m, ways].
        statistics: The backbone's new running statistics.
        surrogate: A scalar whose gradient replaces that of the queries' loss, as in Reptile.
        maps: The backbone's last maps of the support and then the queries, for further losses.
    """

    log_probabilities: Array
    statistics: Tree
    surrogate: Array | None = None
    maps: Array | None = None


class Adapt(Protocol):
    def __call__(
        self, variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> Tree: ...


Predict = Callable[[Variables, Tree, Queries, Array], Array]
Rehearse = Callable[[Variables, Support, Queries, Array], Rehearsal]
Calibrate = Callable[[Variables, Support], Variables]


class Learner(NamedTuple):
    """A few-shot method.

    Attributes:
        init: `(key, images, ways)` gives the variables.
        encode: `(variables, images)` gives the inputs of `adapt` and `predict`. It treats each
            image alone and is deterministic, so its results are cached.
        adapt: `(variables, support, key, unlabeled=None)` gives what was learnt from the support.
        predict: `(variables, adapted, queries, key)` gives log-probabilities [m, ways].
        rehearse: `(variables, support, queries, key)`, where the inputs are images, runs one
            training episode. None if the learner is not trained on episodes.
        transductive: Whether one query can affect the prediction for another.
        fixed_ways: Whether the variables suit only the number of classes given to `init`.
        splits_images: Whether `rehearse` can spread one episode over several devices.
        calibrate: `(variables, base)` gives variables that hold statistics of `base`, the
            backbone's features of the training classes. It runs once, before the test.
        classifier: The head under which supervised training trains the backbone.
        needs_unlabeled: Whether `adapt` must be given unlabelled images, as in CD-FSL's Track 2.
    """

    init: Callable[[Array, Array, int], Variables]
    encode: Callable[[Variables, Array], Tree]
    adapt: Adapt
    predict: Predict
    rehearse: Rehearse | None = None
    transductive: bool = False
    fixed_ways: bool = False
    splits_images: bool = False
    calibrate: Calibrate | None = None
    classifier: str = "linear"
    needs_unlabeled: bool = False


@dataclasses.dataclass(frozen=True)
class FrozenEncode:
    """An `encode` in two parts, so that different heads can share the first from the disk.

    Attributes:
        embed: `(the backbone's collections, images)` gives all that any head needs.
        finish: `(variables, that)` gives what this head needs.
    """

    embed: Callable[[Tree, Array], Embedded]
    finish: Callable[[Variables, Embedded], Tree]

    def __call__(self, variables: Variables, images: Array) -> Tree:
        return self.finish(variables, self.embed(variables["backbone"], images))


def frozen_encode(
    backbone: nn.Module, finish: Callable[[Variables, Embedded], Tree], views: int = 1
) -> FrozenEncode:
    """The backbone's outputs are averaged over `views` mirrored and shifted copies of an image."""
    require(1 <= views <= len(VIEWS), f"A learner's views must be 1 to {len(VIEWS)}, not {views}.")
    embed_one = functools.partial(embed, backbone)

    def embed_views(collections: Tree, images: Array) -> Embedded:
        stack = jnp.stack([fixed_view(images, *view) for view in VIEWS[:views]])
        embedded = lax.map(functools.partial(embed_one, collections), stack)
        return jax.tree.map(lambda each: each.mean(0), embedded)

    return FrozenEncode(embed_views if views > 1 else embed_one, finish)


InitHead = Callable[[Array, int, int], Tree]


def initialiser(
    backbone: nn.Module, init_head: InitHead | None = None, method: str = "__call__"
) -> Callable[[Array, Array, int], Variables]:
    """A learner's `init`, from `init_head(key, feature count, ways)`."""

    def init(key: Array, images: Array, ways: int) -> Variables:
        backbone_key, head_key = jax.random.split(key)
        features, collections = backbone.init_with_output(backbone_key, images, None, method=method)
        chex.assert_rank(features, 4 if method == "maps" else 2)
        head = init_head(head_key, features.shape[-1], ways) if init_head else {}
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
    episodic: bool = True,
    calibrate: Calibrate | None = None,
    method: str = "__call__",
) -> Learner:
    """A learner whose `adapt` and `predict` see only the backbone's features, [n, d].

    If `episodic`, it is trained by differentiating through both, with BatchNorm over the whole
    episode; otherwise its backbone is trained by classification. With `method="maps"`, the
    features are a `Backbone`'s last maps. The other arguments are as in `Learner`.
    """

    def encode_by_method(variables: Variables, images: Array) -> Array:
        return apply_backbone(backbone, variables["backbone"], images, None, method)[0]

    def rehearse(variables: Variables, support: Support, queries: Queries, key: Array) -> Rehearsal:
        images = jnp.concatenate([support.inputs, queries.inputs])
        mask = jnp.concatenate([support.mask, queries.mask])
        features, statistics = training_features(
            backbone, variables["backbone"], images, mask, method
        )
        support_features, query_features = jnp.split(features, [len(support.mask)])
        adapt_key, predict_key = jax.random.split(key)
        adapted = adapt(
            variables,
            Support(support_features, support.labels, support.mask, support.ways),
            adapt_key,
        )
        queries = Queries(query_features, queries.mask)
        return Rehearsal(predict(variables, adapted, queries, predict_key), statistics)

    init = initialiser(backbone, init_head, method)
    encode_features = frozen_encode(backbone, lambda _, embedded: embedded.features)
    encode = encode_features if method == "__call__" else encode_by_method
    traits = transductive, fixed_ways, splits_images(backbone), calibrate
    return Learner(init, encode, adapt, predict, rehearse if episodic else None, *traits)


def apply_backbone(
    backbone: nn.Module,
    collections: Tree,
    inputs: Array,
    batch_mask: Array | None,
    method: str = "__call__",
) -> tuple[Tree, Tree]:
    """The backbone's output, and its running statistics: the collections that it may change.

    In training alone, it has the random stream `dropout`.
    """
    mutable = [name for name in collections if name not in ("params", TRAINING, CONSTANTS)]
    rngs = {"dropout": collections[TRAINING]["key"]} if TRAINING in collections else {}
    return backbone.apply(
        collections, inputs, batch_mask, rngs=rngs, mutable=mutable, method=method
    )


def splits_images(backbone: nn.Module) -> bool:
    return getattr(backbone, "splits_images", False)


def training_features(
    backbone: nn.Module, collections: Tree, images: Array, mask: Array, method: str = "__call__"
) -> tuple[Tree, Tree]:
    """`apply_backbone` with batch statistics, on as many devices as the plan gives this batch."""
    apply = functools.partial(apply_backbone, backbone, collections, method=method)
    return over_images(apply, images, mask)


def keep_support(
    variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
) -> Support:
    """The `adapt` of a learner that does its work once it sees the queries."""
    return support


def keep_images(variables: Variables, images: Array) -> Array:
    """The `encode` of a learner that adapts the whole backbone, and so can cache nothing."""
    return images
