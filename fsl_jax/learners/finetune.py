"""Fine-tuning (Guo et al., 2020, "A Broader Study of Cross-Domain Few-Shot Learning"), and its
frozen forms Baseline and Baseline++ (Chen et al., 2019, "A Closer Look at Few-shot
Classification").
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fsl_jax.errors import look_up, require
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Support,
    Tree,
    Variables,
    apply_backbone,
    initialiser,
)
from fsl_jax.learners.classifiers import CLASSIFIERS
from fsl_jax.learners.sgd import dampened_sgd
from fsl_jax.losses import cross_entropy

# The backbone's method that is cached, and the one that is tuned.
_PARTS = {"frozen": ("__call__", None), "last_block": ("trunk", "top"), "whole": (None, "__call__")}


def finetune(
    backbone: nn.Module,
    *,
    tune: str = "whole",
    epochs: int = 100,
    batch_size: int = 4,
    learning_rate: float = 0.01,
    transductive: bool = False,
    classifier: str = "linear",
) -> Learner:
    """Fits a fresh head, and part of the backbone, to the support set by minibatch SGD.

    The backbone comes from supervised training. Its tuned part uses batch statistics and updates
    the running ones, while its frozen part keeps the running ones throughout.

    Args:
        backbone: The feature extractor.
        tune: `frozen`, `last_block` or `whole`.
        epochs: Passes over the support set, each in a new order and with a short last batch.
        batch_size: Images in a step.
        learning_rate: Of plain SGD for the backbone; the head adds momentum 0.9, dampening 0.9
            and weight decay 0.001.
        transductive: In the tuned part, normalise the queries with their own statistics.
        classifier: The head, `linear` or `cosine`, here and in supervised training.
    """
    cached, tuned = look_up("learner.finetune.tune", tune, _PARTS)
    init_head, classify = look_up("learner.finetune.classifier", classifier, CLASSIFIERS)
    require(
        epochs >= 1 and batch_size >= 1, "Fine-tuning needs epochs and batch_size of 1 or more."
    )
    require(
        tune != "last_block" or hasattr(backbone, "trunk"),
        "Tuning the last block needs a backbone that subclasses fsl_jax.Backbone.",
    )
    optimizer = optax.partition(
        {"backbone": optax.sgd(learning_rate), "head": dampened_sgd(learning_rate, 0.9, 0.9, 1e-3)},
        {"backbone": "backbone", "head": "head"},
    )

    def encode(variables: Variables, images: Array) -> Array:
        if not cached:
            return images
        return apply_backbone(backbone, variables["backbone"], images, None, cached)[0]

    def embed(params: Tree, statistics: Tree, inputs: Array, mask: Array | None) -> Tree:
        if not tuned:
            return inputs, statistics
        return apply_backbone(backbone, {"params": params, **statistics}, inputs, mask, tuned)

    def tuned_collections(collections: Tree) -> Tree:
        if tune == "last_block":
            return {name: {tune: tree[tune]} for name, tree in collections.items()}
        return dict(collections) if tuned else {"params": {}}

    def adapt(
        variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> Tree:
        def loss(params: Tree, statistics: Tree, rows: Array, mask: Array) -> tuple[Array, Tree]:
            features, statistics = embed(params["backbone"], statistics, support.inputs[rows], mask)
            log_probabilities = classify(params["head"], features)
            return cross_entropy(log_probabilities, support.labels[rows], mask), statistics

        def step(state: Tree, batch: tuple[Array, Array]) -> tuple[Tree, None]:
            params, statistics, optimizer_state = state
            gradient, statistics = jax.grad(loss, has_aux=True)(params, statistics, *batch)
            updates, new_state = optimizer.update(gradient, optimizer_state, params)
            # A batch of nothing but padding must not decay the head or move it by momentum.
            is_real = batch[1].any()
            params = optax.tree.add_scale(params, is_real, updates)
            return (params, statistics, optax.tree.where(is_real, new_state, optimizer_state)), None

        statistics = tuned_collections(variables["backbone"])
        weights = statistics.pop("params")
        features, _ = jax.eval_shape(embed, weights, statistics, support.inputs, None)
        head_key, order_key = jax.random.split(key)
        params = {
            "backbone": weights,
            "head": init_head(head_key, features.shape[1], support.ways),
        }
        batches = minibatches(order_key, support.mask, epochs, batch_size)
        (params, statistics, _), _ = lax.scan(
            step, (params, statistics, optimizer.init(params)), batches
        )
        return params, statistics

    def predict(variables: Variables, adapted: Tree, queries: Queries, key: Array) -> Array:
        params, statistics = adapted
        mask = queries.mask if transductive else None
        features, _ = embed(params["backbone"], statistics, queries.inputs, mask)
        return classify(params["head"], features)

    learner = Learner(initialiser(backbone), encode, adapt, predict, classifier=classifier)
    return learner._replace(transductive=transductive and bool(tuned))


def baseline(
    backbone: nn.Module, *, epochs: int = 100, batch_size: int = 4, learning_rate: float = 0.01
) -> Learner:
    """A linear head on frozen features. Arguments as in `finetune`."""
    return finetune(
        backbone, tune="frozen", epochs=epochs, batch_size=batch_size, learning_rate=learning_rate
    )


def baseline_pp(
    backbone: nn.Module, *, epochs: int = 100, batch_size: int = 4, learning_rate: float = 0.01
) -> Learner:
    """Baseline++: a cosine head, in training and on frozen features. Arguments as in `finetune`."""
    return finetune(
        backbone,
        tune="frozen",
        classifier="cosine",
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
    )


def minibatches(key: Array, mask: Array, epochs: int, batch_size: int) -> tuple[Array, Array]:
    """Row numbers and their mask, each [steps, batch_size]. Padding comes last in every epoch."""
    draws = jax.random.uniform(key, (len(mask), epochs)).T
    rows = jnp.argsort(jnp.where(mask, draws, jnp.inf), axis=1)
    fill = ((0, 0), (0, -len(mask) % batch_size))
    return (
        jnp.pad(rows, fill).reshape(-1, batch_size),
        jnp.pad(mask[rows], fill).reshape(-1, batch_size),
    )
