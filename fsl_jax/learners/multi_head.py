"""Jiang, Li, Guo and Ye, 2020, "A Transductive Multi-Head Model for Cross-Domain Few-Shot
Learning".
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.backbones.convolution import convolve
from fsl_jax.backbones.layers import Backbone, he_normal
from fsl_jax.errors import require
from fsl_jax.learners import tuning
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Rehearsal,
    Support,
    Tree,
    Variables,
    apply_backbone,
    keep_images,
    splits_images,
    training_features,
)
from fsl_jax.learners.classifiers import init_linear
from fsl_jax.learners.geometry import product, unit
from fsl_jax.learners.views import Views, is_grey

_VIEWS = Views.spelled(
    colour="S SRJF SR SJ SF SRJF SR SRJ SJF SF", grey="S SJF C CJ CF CJF C CJ CJF CF"
)


class Variant(NamedTuple):
    """One view of an episode. Each field holds the maps before the last block, and those after.

    Attributes:
        sums: Of each class's support, [ways, height, width, channels].
        queries: [m, height, width, channels].
    """

    sums: tuple[Array, Array]
    queries: tuple[Array, Array]


def multi_head(
    backbone: nn.Module,
    *,
    test_epochs: int = 100,
    test_batch_size: int = 4,
    test_learning_rate: float = 0.01,
    test_views: int = 10,
    test_rounds: int = 10,
) -> Learner:
    """Fine-tunes, and then moves the prototypes toward the queries they attract. Transductive.

    Distances are between whole feature maps, each scaled by a small trained network. Confidences
    are averaged over the views, their mirror images and the last two blocks. Train it with
    `train.objective=multi_head`, which adds the dense and the global head.

    Args:
        backbone: A `Backbone`, whose maps are used.
        test_epochs: Of fine-tuning on all the views of the support set; 0 leaves it out.
        test_batch_size: Images in a step.
        test_learning_rate: Of the optimisers of `finetune`.
        test_views: 1 to 10.
        test_rounds: Of refinement. Training takes one.
    """
    require(
        isinstance(backbone, Backbone),
        "multi_head needs an fsl_jax.Backbone, and backbone.members=1.",
    )
    tuning.require_counts("multi_head", test_batch_size=test_batch_size)
    views = _VIEWS.first(test_views, "multi_head.test_views")
    tuner = tuning.Tuner(backbone, "whole", tuning.benchmark_sgd(test_learning_rate))

    def init(key: Array, images: Array, ways: int) -> Variables:
        backbone_key, head_key = jax.random.split(key)
        maps, collections = backbone.init_with_output(backbone_key, images, None, method="maps")
        head = LengthScale().init(head_key, maps, jnp.ones(len(maps), bool))["params"]
        return {"backbone": collections, "head": head}

    def both_maps(collections: Tree, images: Array) -> tuple[Array, Array]:
        return apply_backbone(backbone, collections, images, None, "both_maps")[0]

    def with_mirror_image(collections: Tree, images: Array) -> Tree:
        pair = jnp.stack([images, images[:, :, ::-1]])
        return lax.map(lambda each: both_maps(collections, each), pair)

    def rehearse(variables: Variables, support: Support, queries: Queries, key: Array) -> Rehearsal:
        def variant(maps: tuple[Array, Array]) -> Variant:
            known, unknown = zip(*(jnp.split(x, [len(support.mask)]) for x in maps), strict=True)
            return Variant(_class_sums(support.one_hot, known), unknown)

        images = jnp.concatenate([support.inputs, queries.inputs])
        mask = jnp.concatenate([support.mask, queries.mask])
        collections, head, counts = variables["backbone"], variables["head"], support.one_hot.sum(0)
        maps, statistics = training_features(backbone, collections, images, mask, "both_maps")
        mirrored = both_maps(lax.stop_gradient(collections), images[:, :, ::-1])
        variants = jax.tree.map(lambda *pair: jnp.stack(pair), variant(maps), variant(mirrored))
        confidence = refine(head, variants, counts, queries.mask, rounds=0)
        scores = log_confidences(head, variant(maps), counts, confidence, queries.mask)[1]
        return Rehearsal(scores, statistics, maps=maps[1])

    def adapt(
        variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> Tree:
        views_key, head_key, order_key = jax.random.split(key, 3)
        collections, copies = variables["backbone"], views.of_support(support, views_key)

        if test_epochs:
            head = init_linear(
                head_key, tuner.feature_count(collections, copies.inputs), support.ways
            )
            tuned = tuner.fit(collections, head, copies, order_key, test_epochs, test_batch_size)
            collections = {"params": tuned.params["backbone"], **tuned.statistics}

        def sums(images: Array) -> Tree:
            pair = with_mirror_image(collections, images)
            return jax.vmap(_class_sums, (None, 0))(support.one_hot, pair)

        by_view = copies.inputs.reshape(-1, test_views, *support.inputs.shape[1:]).swapaxes(0, 1)
        return collections, lax.map(sums, by_view), support.one_hot.sum(0), is_grey(support)

    def predict(variables: Variables, adapted: Tree, queries: Queries, key: Array) -> Array:
        collections, sums, counts, grey = adapted
        maps = views.of_queries(
            queries.inputs, grey, key, lambda images: with_mirror_image(collections, images)
        )
        variants = jax.tree.map(lambda x: lax.collapse(x, 0, 2), Variant(sums, maps))
        confidence = refine(variables["head"], variants, counts, queries.mask, test_rounds)
        return jnp.log(jnp.maximum(confidence, 1e-30))

    return Learner(
        init, keep_images, adapt, predict, rehearse, True, splits_images=splits_images(backbone)
    )


class LengthScale(nn.Module):
    """A positive number for each of the maps [n, height, width, channels].

    Its BatchNorm uses the statistics of the marked maps, which are the queries'.
    """

    @nn.compact
    def __call__(self, maps: Array, mask: Array) -> Array:
        hidden = convolve(maps, self.param("kernel", he_normal, (3, 3, maps.shape[-1], 1)))
        if min(maps.shape[1:3]) >= 3:  # No padding, unless that would leave nothing.
            hidden = hidden[:, 1:-1, 1:-1]
        hidden = jax.nn.standardize(hidden.reshape(len(maps), -1), (0, 1), where=mask[:, None])
        scale = self.param("scale", nn.initializers.ones, ())
        hidden = nn.relu(scale * hidden + self.param("bias", nn.initializers.zeros, ()))
        return nn.softplus(nn.Dense(1)(hidden))


def refine(head: Tree, variants: Variant, counts: Array, mask: Array, rounds: int) -> Array:
    """The queries' mean confidences [m, ways] over `variants`, whose leaves are stacked."""

    def improved(confidence: Array, _: None) -> tuple[Array, None]:
        scores = lax.map(
            lambda each: log_confidences(head, each, counts, confidence, mask), variants
        )
        return jnp.exp(scores).mean((0, 1)), None

    return lax.scan(improved, jnp.zeros((len(mask), len(counts))), length=rounds + 1)[0]


def log_confidences(
    head: Tree, variant: Variant, counts: Array, confidence: Array, mask: Array
) -> Array:
    """[2, m, ways], for the two blocks. The prototypes include the queries by `confidence`."""
    weights = confidence * mask[:, None]
    totals = jnp.maximum(counts + weights.sum(0), 1e-12)[:, None, None, None]
    added = _class_sums(weights, variant.queries)
    points = [
        jnp.concatenate([queries, (sums + more) / totals])
        for queries, sums, more in zip(variant.queries, variant.sums, added, strict=True)
    ]
    scales = LengthScale().apply({"params": head}, points[1], jnp.pad(mask, (0, len(counts))))
    lengths, class_lengths = jnp.split(1 / jnp.maximum(jnp.asarray(scales), 1e-3), [len(mask)])

    def scores(maps: Array) -> Array:
        queries, prototypes = jnp.split(unit(maps.reshape(len(maps), -1)), [len(mask)])
        products = lengths * product(queries, prototypes.T) * class_lengths.T
        return jax.nn.log_softmax(2 * products - class_lengths.T**2)

    return jnp.stack([scores(maps) for maps in points])


def _class_sums(weights: Array, maps: Tree) -> Tree:
    return jax.tree.map(lambda x: jnp.tensordot(weights.T, x, 1, precision="highest"), maps)
