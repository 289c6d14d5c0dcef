"""The adaptation loop that every fine-tuning method shares, and its minibatches."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from fsl_jax.backbones.layers import CONSTANTS
from fsl_jax.errors import require
from fsl_jax.learners.base import Queries, Support, Tree, apply_backbone
from fsl_jax.learners.classifiers import classify
from fsl_jax.learners.sgd import dampened_sgd
from fsl_jax.losses import cross_entropy

# The backbone's method that is frozen, and the one that is tuned.
PARTS = {"frozen": ("__call__", None), "last_block": ("trunk", "top"), "whole": (None, "__call__")}
_WORTH_SKIPPING = 0.08


class Tuned(NamedTuple):
    """`params` holds the `backbone`'s tuned part and the `head`; `statistics` are that part's."""

    params: Tree
    statistics: Tree
    optimizer: optax.OptState


@dataclasses.dataclass(frozen=True)
class Tuner:
    """Gradient descent on a head and on the `part` of the backbone that is named in `PARTS`."""

    backbone: nn.Module
    part: str
    optimizer: optax.GradientTransformation

    def __post_init__(self) -> None:
        require(
            self.part != "last_block" or hasattr(self.backbone, "trunk"),
            "Tuning the last block needs a backbone that subclasses fsl_jax.Backbone.",
        )

    def prefix(self, collections: Tree, images: Array, batch_mask: Array | None = None) -> Array:
        """The output of the frozen part, which is the input of `embed`."""
        if not (method := PARTS[self.part][0]):
            return images
        return apply_backbone(self.backbone, collections, images, batch_mask, method)[0]

    def embed(
        self, params: Tree, statistics: Tree, inputs: Array, batch_mask: Array | None
    ) -> tuple[Array, Tree]:
        """The features, and the statistics after this batch."""
        if not (method := PARTS[self.part][1]):
            return inputs, statistics
        collections = {"params": params["backbone"], **statistics}
        features, changed = apply_backbone(self.backbone, collections, inputs, batch_mask, method)
        return features, statistics | changed

    def feature_count(self, collections: Tree, inputs: Array) -> int:
        params, statistics = self._tuned_part(collections)
        features, _ = jax.eval_shape(self.embed, {"backbone": params}, statistics, inputs, None)
        return features.shape[1]

    def start(self, collections: Tree, head: Tree) -> Tuned:
        weights, statistics = self._tuned_part(collections)
        params = {"backbone": weights, "head": head}
        return Tuned(params, statistics, self.optimizer.init(params))

    def descend(
        self,
        start: Tuned,
        loss: Callable[..., Tree],
        rows: Tree,
        mask: Array,
        *more: Tree,
        epoch: int = 0,
    ) -> Tuned:
        """Takes a step for each row of the last arguments, whose leaves are [steps, ...].

        `loss(params, statistics, rows, mask, *more)` gives its value and the new statistics.
        If all leaves are [steps, batch] and an `epoch` has so many rows, no work is spent on the
        padding of its short last batch.
        """

        def step(state: Tuned, batch: Tree) -> tuple[Tuned, None]:
            gradient, statistics = jax.grad(loss, has_aux=True)(*state[:2], *batch)
            updates, moved = self.optimizer.update(gradient, state.optimizer, state.params)
            # A batch of nothing but padding must not decay the head or move it by momentum.
            is_real = batch[1].any()
            params = optax.tree.add_scale(state.params, is_real, updates)
            return Tuned(
                params, statistics, optax.tree.where(is_real, moved, state.optimizer)
            ), None

        full, rest = divmod(epoch, mask.shape[1])
        # A step of another size is compiled too, which pays only if it saves enough.
        if not (full and rest and mask.shape[1] - rest >= _WORTH_SKIPPING * epoch):
            return lax.scan(step, start, (rows, mask, *more))[0]

        def run_epoch(state: Tuned, batches: Tree) -> tuple[Tuned, None]:
            state = lax.scan(step, state, jax.tree.map(lambda x: x[:full], batches))[0]
            return step(state, jax.tree.map(lambda x: x[full, :rest], batches))

        epochs = jax.tree.map(lambda x: x.reshape(-1, full + 1, x.shape[1]), (rows, mask, *more))
        return lax.scan(run_epoch, start, epochs)[0]

    def fit(
        self,
        collections: Tree,
        head: Tree,
        support: Support,
        key: Array,
        epochs: int,
        batch_size: int,
    ) -> Tuned:
        """Descends the cross-entropy of a linear `head`. With none, the features are the logits."""

        def loss(params: Tree, statistics: Tree, rows: Array, mask: Array) -> tuple[Array, Tree]:
            features, statistics = self.embed(params, statistics, support.inputs[rows], mask)
            scores = classify(params["head"], features) if head else jax.nn.log_softmax(features)
            return cross_entropy(scores, support.labels[rows], mask), statistics

        batches = minibatches(key, support.mask, epochs, batch_size)
        return self.descend(self.start(collections, head), loss, *batches)

    def _tuned_part(self, collections: Tree) -> tuple[Tree, Tree]:
        if self.part == "frozen":
            return {}, {}
        chosen = dict(collections)
        if self.part == "last_block":
            chosen = {
                kind: tree if kind == CONSTANTS else {self.part: tree[self.part]}
                for kind, tree in collections.items()
                if kind == CONSTANTS or self.part in tree
            }
        return chosen.pop("params"), chosen


def benchmark_sgd(rate: float) -> optax.GradientTransformation:
    """CD-FSL's optimisers: plain SGD for the backbone, and dampened momentum for the head."""
    return by_part(optax.sgd(rate), dampened_sgd(rate, 0.9, 0.9, 1e-3))


def by_part(
    backbone: optax.GradientTransformation, head: optax.GradientTransformation
) -> optax.GradientTransformation:
    parts = {"backbone": backbone, "head": head}
    return optax.partition(parts, {name: name for name in parts})


def minibatches(key: Array, mask: Array, epochs: int, batch_size: int) -> tuple[Array, Array]:
    """Row numbers and their mask, each [steps, batch_size]. Padding comes last in every epoch."""
    draws = jax.random.uniform(key, (len(mask), epochs))[mask.cumsum() - 1].T
    rows = jnp.argsort(jnp.where(mask, draws, jnp.inf), axis=1)
    fill = ((0, 0), (0, -len(mask) % batch_size))
    return (
        jnp.pad(rows, fill).reshape(-1, batch_size),
        jnp.pad(mask[rows], fill).reshape(-1, batch_size),
    )


def companions(key: Array, pool_mask: Array, batch_mask: Array) -> tuple[Array, Array]:
    """For each minibatch, as many different rows of a pool, and their mask: [steps, batch]."""
    size = batch_mask.shape[1]

    def draw(step: Array) -> tuple[Array, Array]:
        rows, mask = minibatches(jax.random.fold_in(key, step), pool_mask, 1, size)
        return rows[0], mask[0]

    rows, mask = jax.vmap(draw)(batch_mask.any(1).cumsum())
    return rows, mask & batch_mask


def take(pool: Queries, rows: Array, mask: Array) -> Queries:
    return Queries(pool.inputs[rows], mask)


def in_own_order(queries: Queries) -> tuple[Queries, Array]:
    """Sorts queries by their content, so that random batches of them ignore their arrival.

    Also gives the place to which each has moved. Padding comes last.
    """
    values = lax.stop_gradient(queries.inputs).reshape(len(queries.mask), -1)
    order = jnp.argsort(jnp.where(queries.mask, values.sum(1), jnp.inf))
    return Queries(queries.inputs[order], queries.mask[order]), jnp.argsort(order)


def require_counts(learner: str, **counts: int) -> None:
    for name, count in counts.items():
        require(count >= 1, f"learner.{learner}.{name} is {count}; it must be 1 or more.")
