"""Fine-tuning (Guo et al., 2020, "A Broader Study of Cross-Domain Few-Shot Learning"), and its
frozen forms Baseline and Baseline++ (Chen et al., 2019, "A Closer Look at Few-shot
Classification").
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax import losses
from fsl_jax.errors import look_up, require
from fsl_jax.learners import tuning
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Support,
    Tree,
    Variables,
    initialiser,
    keep_images,
)
from fsl_jax.learners.classifiers import CLASSIFIERS
from fsl_jax.learners.ensemble import ensemble
from fsl_jax.learners.propagation import propagate_labels
from fsl_jax.learners.views import Views, is_grey

_VIEWS = Views.spelled(colour="S SRJF SR SJ SF", grey="S SJF C CJ CF")


def finetune(
    backbone: nn.Module,
    *,
    tune: str = "whole",
    epochs: int = 100,
    batch_size: int = 4,
    learning_rate: float = 0.01,
    transductive: bool = False,
    classifier: str = "linear",
    views: int = 1,
    propagate: bool = False,
    entropy: float = 0.0,
    blend: float = 0.0,
) -> Learner:
    """Fits a fresh head, and part of the backbone, to the support set by minibatch SGD.

    The backbone comes from supervised training. Its tuned part uses batch statistics and updates
    the running ones, while its frozen part keeps the running ones throughout. The members of an
    ensemble are tuned apart. Views, propagation and entropy are from Liu et al. (2020, FTEM), and
    blending from Zhao et al. (2020).

    Args:
        backbone: The feature extractor.
        tune: `frozen`, `last_block` or `whole`.
        epochs: Passes over the support set, each in a new order and with a short last batch.
        batch_size: Images in a step.
        learning_rate: Of plain SGD for the backbone; the head adds momentum 0.9, dampening 0.9
            and weight decay 0.001.
        transductive: In the tuned part, normalise the queries with their own statistics.
        classifier: The head, `linear` or `cosine`, here and in supervised training.
        views: Tune on, and score, this many augmented views of each image; 1 to 5.
        propagate: Smooth the queries' scores over their neighbours. Transductive.
        entropy: The weight, in each step, of the entropy of a minibatch of queries. Transductive.
        blend: The weight of the loss on support images mixed evenly with unlabelled ones.
    """
    look_up("learner.finetune.tune", tune, tuning.PARTS)
    init_head, classify = look_up("learner.finetune.classifier", classifier, CLASSIFIERS)
    tuning.require_counts("finetune", epochs=epochs, batch_size=batch_size)
    require(tune == "whole" or not blend, "learner.finetune.blend needs tune=whole.")
    chosen_views = _VIEWS.first(views, "finetune.views")
    optimizer = tuning.benchmark_sgd(learning_rate)

    def member(backbone: nn.Module) -> Learner:
        tuner = tuning.Tuner(backbone, tune, optimizer)

        def encode(variables: Variables, images: Array) -> Array:
            return tuner.prefix(variables["backbone"], images)

        def fit(variables: Variables, support: Support, key: Array, **pools: Tree) -> tuning.Tuned:
            """`pools` holds the `queries` and the `unlabeled` images, where they are used."""
            head_key, order_key, views_key, pools_key = jax.random.split(key, 4)
            if views > 1:
                support = chosen_views.of_support(
                    support, views_key, lambda images: encode(variables, images)
                )

            def loss(params: Tree, statistics: Tree, rows: Array, mask: Array, drawn: Tree) -> Tree:
                def forward(inputs: Array, mask: Array) -> Array:
                    nonlocal statistics
                    features, statistics = tuner.embed(params, statistics, inputs, mask)
                    return classify(params["head"], features)

                inputs, labels = support.inputs[rows], support.labels[rows]
                total = losses.cross_entropy(forward(inputs, mask), labels, mask)
                if entropy:
                    queries = tuning.take(pools["queries"], *drawn["queries"])
                    total += entropy * losses.entropy(forward(*queries), queries.mask)
                if blend:
                    others, both = tuning.take(pools["unlabeled"], *drawn["unlabeled"])
                    mixed = forward((inputs + others) / 2, both)
                    total += blend * losses.cross_entropy(mixed, labels, both)
                return total, statistics

            rows, mask = tuning.minibatches(order_key, support.mask, epochs, batch_size)
            drawn = {
                name: tuning.companions(pools_key, pool.mask, mask)
                for name, pool in pools.items()
                if pool
            }
            width = tuner.feature_count(variables["backbone"], support.inputs)
            start = tuner.start(variables["backbone"], init_head(head_key, width, support.ways))
            epoch = 0 if tune == "frozen" else len(support.mask)
            return tuner.descend(start, loss, rows, mask, drawn, epoch=epoch)

        def adapt(
            variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
        ) -> Tree:
            grey = is_grey(support) if views > 1 else None
            if entropy:  # The queries take part, so the work waits for `predict`.
                return (support, key, unlabeled), grey
            return fit(variables, support, key, unlabeled=unlabeled), grey

        def predict(variables: Variables, adapted: Tree, queries: Queries, key: Array) -> Array:
            tuned, grey = adapted
            if entropy:
                support, fit_key, unlabeled = tuned
                inputs = encode(variables, queries.inputs) if views > 1 else queries.inputs
                pool, _ = tuning.in_own_order(Queries(inputs, queries.mask))
                tuned = fit(variables, support, fit_key, queries=pool, unlabeled=unlabeled)

            def log_scores(inputs: Array) -> Array:
                mask = queries.mask if transductive else None
                features, _ = tuner.embed(tuned.params, tuned.statistics, inputs, mask)
                scores = classify(tuned.params["head"], features)
                return propagate_labels(scores, features, queries.mask) if propagate else scores

            if views == 1:
                return log_scores(queries.inputs)
            each = chosen_views.of_queries(
                queries.inputs, grey, key, lambda images: log_scores(encode(variables, images))
            )
            return jax.nn.logsumexp(each, axis=0) - jnp.log(views)

        return Learner(
            initialiser(backbone),
            keep_images if views > 1 or tune == "whole" else encode,
            adapt,
            predict,
            transductive=bool(propagate or entropy or (transductive and tune != "frozen")),
            classifier=classifier,
            needs_unlabeled=bool(blend),
        )

    return ensemble(backbone, member)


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
