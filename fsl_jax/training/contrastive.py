"""Contrastive training across scales, after Bachman, Hjelm and Buchwalter (2019, AMDIM)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.augment import Augmentation, to_float
from fsl_jax.backbones.layers import Backbone
from fsl_jax.data.feeders import Batch
from fsl_jax.errors import require
from fsl_jax.learners.base import Tree, Variables, splits_images, training_features
from fsl_jax.training.objectives import Objective, in_training

_CLIP, _PENALTY = 20.0, 0.05


class Embeddings(nn.Module):
    """Brings the pooled features, the last maps and the maps before those into one space."""

    @nn.compact
    def __call__(self, entering: Array, leaving: Array) -> list[Array]:
        """Each result is [n, positions, d]."""
        width = leaving.shape[-1]

        def embed(maps: Array) -> Array:
            rows = maps.reshape(len(maps), -1, maps.shape[-1])
            hidden = nn.relu(nn.LayerNorm()(nn.Dense(width)(rows)))
            mixed = nn.Dense(width)(rows) + nn.Dense(width)(hidden)
            return nn.BatchNorm(use_running_average=False)(mixed)

        return [embed(maps) for maps in (leaving.mean((1, 2)), leaving, entering)]


def contrastive(backbone: nn.Module, augment: Augmentation) -> Objective:
    """Makes each of two views of an image recognise the other's positions. It reads no label."""
    require(
        isinstance(backbone, Backbone),
        "Contrastive training needs an fsl_jax.Backbone, and backbone.members=1.",
    )
    embeddings = Embeddings()

    def init(key: Array, images: Array) -> Variables:
        backbone_key, head_key = jax.random.split(key)
        maps, collections = backbone.init_with_output(backbone_key, images, method="both_maps")
        return {"backbone": collections, "head": embeddings.init(head_key, *maps)["params"]}

    def loss(params: Tree, state: Tree, batch: Batch, key: Array, progress: Array) -> Tree:
        augment_key, dropout_key, position_key = jax.random.split(key, 3)
        images = augment(to_float(jnp.tile(batch.images, (2, 1, 1, 1))), augment_key)
        collections = in_training(params, state, dropout_key, progress)["backbone"]
        mask = jnp.ones(len(images), bool)
        maps, state = training_features(backbone, collections, images, mask, "both_maps")
        (whole, last, earlier), _ = embeddings.apply(
            {"params": params["head"]}, *maps, mutable=True
        )
        positions = jax.random.randint(position_key, (len(last),), 0, last.shape[1])
        patch = last[jnp.arange(len(last)), positions]
        terms = [
            info_nce(jnp.split(sources, 2)[view], jnp.split(targets, 2)[1 - view])
            for sources, targets in ((whole[:, 0], last), (whole[:, 0], earlier), (patch, last))
            for view in (0, 1)
        ]
        values, accuracies = jnp.array(terms).T
        return values.sum() / 2, (state, {"accuracy": accuracies.mean()})

    return Objective(init, loss, splits_images(backbone))


def info_nce(sources: Array, targets: Array) -> tuple[Array, Array]:
    """The loss, and how often a source's best match lies in its own image.

    Each position of a source's own image competes, alone, with all those of the other images.

    Args:
        sources: [n, d].
        targets: [n, positions, d].
    """
    raw = jnp.einsum("id,jpd->ijp", sources, targets) / sources.shape[1] ** 0.5
    scores, images = _CLIP * jnp.tanh(raw / _CLIP), jnp.arange(len(sources))
    is_other = (images[:, None] != images)[..., None]
    negatives = jax.nn.logsumexp(jnp.where(is_other, scores, -jnp.inf), axis=(1, 2))
    value = jax.nn.softplus(negatives[:, None] - scores[images, images]).mean()
    return value + _PENALTY * (raw**2).mean(), (scores.max(2).argmax(1) == images).mean()
