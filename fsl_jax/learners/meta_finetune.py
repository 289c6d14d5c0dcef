"""Cai and Shen, 2020, "Cross-Domain Few-Shot Learning with Meta Fine-Tuning"."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fsl_jax.augment import Augmentation
from fsl_jax.backbones.ensemble import join_members, members_of, split_members
from fsl_jax.backbones.layers import TRAINING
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
    keep_support,
)
from fsl_jax.learners.classifiers import classify, init_linear
from fsl_jax.learners.gnn import MOST_NODES_A_CLASS, GraphHead
from fsl_jax.learners.views import Views

_COLOUR = Augmentation(0.5, 0.9, jitter=0.1, saturation_share=0.5, flip=True, flip_vertically=True)
_GREY = Augmentation(0.6, 0.95, jitter=0.1)
_META_BATCH, _TEST_BATCH = 4, 5


def meta_finetune(
    backbone: nn.Module,
    *,
    width: int = 96,
    inner_rate: float = 0.01,
    meta_share: float = 1 / 3,
    meta_epochs: int = 15,
    test_epochs: int = 5,
    test_clean_copies: int = 3,
    test_augmented_copies: int = 17,
    test_linear_epochs: int = 20,
) -> Learner:
    """A graph network on features whose last block is tuned on the support set. Transductive.

    As in the original, that tuning treats the first `ways` features as logits. The test adds a
    second branch: a linear head and a last block, tuned on the ensemble's last member. Training
    on episodes leaves that member as supervised training made it.

    Args:
        backbone: Two members, or one that serves both branches.
        width: Of the graph network.
        inner_rate: Of Adam, wherever the last block is tuned.
        meta_share: The last share of training, whose episodes tune the last block too and
            differentiate as first-order MAML does.
        meta_epochs: Of that tuning; a third as many above 25 shots.
        test_epochs: Of tuning in the test, over all the copies of the support set.
        test_clean_copies: Copies that are left as they are.
        test_augmented_copies: Copies that are cropped, jittered and flipped.
        test_linear_epochs: Of the linear branch; 0 leaves it out.
    """
    tuning.require_counts(
        "meta_finetune",
        width=width,
        meta_epochs=meta_epochs,
        test_epochs=test_epochs,
        test_clean_copies=test_clean_copies,
    )
    require(meta_share <= 1, "learner.meta_finetune.meta_share must lie between 0 and 1.")
    members, graph, adam = members_of(backbone), GraphHead(width), optax.adam(inner_rate)
    require(len(members) <= 2, "meta_finetune has two branches. Set backbone.members to 1 or 2.")
    optimizer = tuning.by_part(adam, optax.chain(optax.add_decayed_weights(1e-3), adam))
    graph_tuner, linear_tuner = (tuning.Tuner(members[i], "last_block", optimizer) for i in (0, -1))
    clean = (Augmentation(),) * test_clean_copies
    copies = Views(*(clean + (each,) * test_augmented_copies for each in (_COLOUR, _GREY)))

    def init(key: Array, images: Array, ways: int) -> Variables:
        backbone_key, head_key = jax.random.split(key)
        collections = backbone.init(backbone_key, images, None)
        features, _ = apply_backbone(
            members[0], split_members(backbone, collections)[0], images, None
        )
        require(ways <= features.shape[1], f"meta_finetune needs {ways} or more features.")
        marked = jnp.ones(len(images), bool)
        support = Support(features, jnp.zeros(len(images), int), marked, ways)
        head = graph.init(head_key, support, Queries(features, marked), key)["params"]
        return {"backbone": collections, "head": head}

    def by_graph(head: Tree, features: Array, support: Support, mask: Array, key: Array) -> Array:
        known, unknown = jnp.split(features, [len(support.mask)])
        embedded = Support(known, support.labels, support.mask, support.ways)
        return jnp.asarray(graph.apply({"params": head}, embedded, Queries(unknown, mask), key))

    def rehearse(variables: Variables, support: Support, queries: Queries, key: Array) -> Rehearsal:
        tuning_key, graph_key = jax.random.split(key)
        collections = dict(variables["backbone"])
        training = collections.pop(TRAINING)
        own, *others = split_members(backbone, collections)
        images, mask = _joined(support, queries)
        maps, changed = apply_backbone(
            members[0], own | {TRAINING: training}, images, mask, "trunk"
        )
        own |= changed

        def displacement(own: Tree, maps: Array) -> Tree:
            is_large = len(maps) > support.ways * MOST_NODES_A_CLASS
            epochs = max(meta_epochs // 3, 1) if is_large else meta_epochs
            known = Support(maps, support.labels, support.mask, support.ways)
            tuned = graph_tuner.fit(own, {}, known, tuning_key, epochs, _META_BATCH)
            return optax.tree.sub(
                tuned.params["backbone"]["last_block"], own["params"]["last_block"]
            )

        block = own["params"]["last_block"]
        moved = lax.cond(
            training["progress"] >= 1 - meta_share,
            displacement,
            lambda *_: optax.tree.zeros_like(block),
            *lax.stop_gradient((own, maps[: len(support.mask)])),
        )
        own["params"] = own["params"] | {"last_block": optax.tree.add(block, moved)}
        features, changed = apply_backbone(members[0], own, maps, mask, "top")
        statistics = join_members(backbone, [own | changed, *others])
        scores = by_graph(variables["head"], features, support, queries.mask, graph_key)
        return Rehearsal(scores, {kind: statistics[kind] for kind in changed})

    def predict(variables: Variables, support: Support, queries: Queries, key: Array) -> Array:
        views_key, tuning_key, graph_key, head_key = jax.random.split(key, 4)
        queries, places = tuning.in_own_order(queries)
        images, mask = _joined(support, queries)
        collections = split_members(backbone, variables["backbone"])

        def branch(
            tuner: tuning.Tuner, own: Tree, head: Tree, views: Views, epochs: int
        ) -> tuple[Array, Tree]:
            """The features of the support and the queries after tuning, and the tuned head."""
            prefix = functools.partial(tuner.prefix, own, batch_mask=support.mask)
            known = views.of_support(support, views_key, prefix)
            tuned = tuner.fit(own, head, known, tuning_key, epochs, _TEST_BATCH)
            maps = tuner.prefix(own, images, mask)
            return tuner.embed(tuned.params, tuned.statistics, maps, mask)[0], tuned.params["head"]

        features, _ = branch(graph_tuner, collections[0], {}, copies, test_epochs)
        scores = by_graph(variables["head"], features, support, queries.mask, graph_key)
        if test_linear_epochs:
            head = init_linear(head_key, features.shape[1], support.ways)
            once = Views(clean[:1], clean[:1])
            features, head = branch(linear_tuner, collections[-1], head, once, test_linear_epochs)
            linear = classify(head, features[len(support.mask) :])
            scores = jnp.logaddexp(scores, linear) - jnp.log(2)
        return scores[places]

    return Learner(init, keep_images, keep_support, predict, rehearse, True, fixed_ways=True)


def _joined(support: Support, queries: Queries) -> tuple[Array, Array]:
    images = jnp.concatenate([support.inputs, queries.inputs])
    return images, jnp.concatenate([support.mask, queries.mask])
