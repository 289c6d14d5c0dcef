"""Lu, Chen, Liu and Tian, 2020, "Soft Pseudo-Label Teaching for Cross-Domain Few-shot Learning"."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fsl_jax import losses
from fsl_jax.backbones.ensemble import map_members, member_keys, members_of, split_members
from fsl_jax.errors import require
from fsl_jax.learners import tuning
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Support,
    Tree,
    Variables,
    initialiser,
    keep_images,
    keep_support,
)
from fsl_jax.learners.classifiers import classify, init_linear
from fsl_jax.learners.views import is_grey


def soft_pseudo_label(
    backbone: nn.Module,
    *,
    epochs: int = 100,
    teaching_epochs: int = 200,
    batch_size: int = 25,
    learning_rate: float = 0.0625,
    history: int = 10,
    entropy: float = 0.4,
    balance: float = 0.8,
    grey_twins: bool = False,
) -> Learner:
    """Fine-tunes each member on the support, and then on the queries too. Transductive.

    The queries' targets are the mean prediction of all the members over their last epochs.

    Args:
        backbone: The feature extractor, usually an ensemble.
        epochs: Passes over the support alone.
        teaching_epochs: Passes over the support and the queries, shuffled together.
        batch_size: Images in a step.
        learning_rate: Of the optimisers of `finetune`.
        history: Epochs whose predictions are averaged into the targets.
        entropy: The weight of the mean entropy, while teaching.
        balance: The weight of a loss that favours equally frequent classes, while teaching.
        grey_twins: Members come in pairs. The second of each serves grey images, and the first
            all others.
    """
    tuning.require_counts(
        "soft_pseudo_label",
        epochs=epochs,
        teaching_epochs=teaching_epochs,
        batch_size=batch_size,
        history=history,
    )
    members, optimizer = members_of(backbone), tuning.benchmark_sgd(learning_rate)
    require(
        not grey_twins or members[::2] == members[1::2],
        "learner.soft_pseudo_label.grey_twins needs members in equal pairs. Make backbone.members "
        "even, or set it to false.",
    )
    members = members[::2] if grey_twins else members

    def chosen_collections(variables: Variables, support: Support) -> list[Tree]:
        every = split_members(backbone, variables["backbone"])
        return optax.tree.where(is_grey(support), every[1::2], every[::2]) if grey_twins else every

    def predict(variables: Variables, support: Support, queries: Queries, key: Array) -> Array:
        queries, places = tuning.in_own_order(queries)
        images = jnp.concatenate([support.inputs, queries.inputs])
        start_key, teaching_key = jax.random.split(key)

        def train(
            member: nn.Module, state: tuning.Tuned, targets: Array, batches: Tree, teaches: bool
        ) -> tuple[tuning.Tuned, Array]:
            """Also gives the probabilities of the queries afterwards."""
            tuner = tuning.Tuner(member, "whole", optimizer)

            def loss(params: Tree, statistics: Tree, rows: Array, mask: Array) -> Tree:
                features, statistics = tuner.embed(params, statistics, images[rows], mask)
                scores = classify(params["head"], features)
                total = losses.soft_cross_entropy(scores, targets[rows], mask)
                if teaches:
                    total += entropy * losses.entropy(scores, mask)
                    total += balance * losses.imbalance(scores, mask)
                return total, statistics

            state = tuner.descend(state, loss, *batches)
            features, _ = tuner.embed(state.params, state.statistics, queries.inputs, None)
            return state, jnp.exp(classify(state.params["head"], features))

        def learn_support(member: nn.Module, collections: Tree, key: Array) -> Tree:
            head_key, order_key = jax.random.split(key)
            tuner = tuning.Tuner(member, "whole", optimizer)
            head = init_linear(head_key, tuner.feature_count(collections, images), support.ways)
            batches = tuning.minibatches(order_key, support.mask, epochs, batch_size)
            return train(member, tuner.start(collections, head), support.one_hot, batches, False)

        def teach(carry: Tree, epoch: Array) -> tuple[Tree, None]:
            states, recent = carry
            teacher = recent.sum(0) / jnp.minimum(epoch, history)
            targets = jnp.concatenate([support.one_hot, teacher])
            mask = jnp.concatenate([support.mask, queries.mask])
            batches = tuning.minibatches(
                jax.random.fold_in(teaching_key, epoch), mask, 1, batch_size
            )
            taught = map_members(
                lambda member, state: train(member, state, targets, batches, True), members, states
            )
            return _recorded(taught, recent, epoch), None

        collections = chosen_collections(variables, support)
        keys = member_keys(start_key, len(members))
        started = map_members(learn_support, members, collections, keys)
        carry = _recorded(started, jnp.zeros((history, len(places), support.ways)), 0)
        (_, recent), _ = lax.scan(teach, carry, jnp.arange(1, teaching_epochs + 1))
        return jnp.log(jnp.maximum(recent[teaching_epochs % history][places], 1e-30))

    return Learner(initialiser(backbone), keep_images, keep_support, predict, transductive=True)


def _recorded(outcomes: list[Tree], recent: Array, epoch: Array | int) -> tuple[Tree, Array]:
    """The members' states, and `recent` with their mean prediction in place of the oldest."""
    states, predictions = zip(*outcomes, strict=True)
    return states, recent.at[epoch % len(recent)].set(jnp.stack(predictions).mean(0))
