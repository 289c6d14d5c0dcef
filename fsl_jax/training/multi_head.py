"""Episodic training with two more heads over all training classes (Jiang et al., 2020)."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax import losses
from fsl_jax.augment import Augmentation
from fsl_jax.data.feeders import Batch
from fsl_jax.data.image_set import ImageSet
from fsl_jax.data.sampling import Draw, Shape
from fsl_jax.errors import UserError
from fsl_jax.learners.base import Learner, Tree, Variables, apply_backbone
from fsl_jax.learners.classifiers import classify, init_linear
from fsl_jax.learners.geometry import closeness
from fsl_jax.training.objectives import Objective, rehearsed

_SOURCE_HEADS = "source_heads"


def with_classes(
    sample: Callable[[np.ndarray], Draw], images: ImageSet, ways: int
) -> Callable[[np.ndarray], Draw]:
    """Labels become `ways * training class + label in the episode`."""

    def sample_with_classes(numbers: np.ndarray) -> Draw:
        rows, labels = sample(numbers)
        return Draw(rows, ways * images.labels[rows] + labels)

    return sample_with_classes


def multi_head(
    learner: Learner,
    backbone: nn.Module,
    shape: Shape,
    augment: Augmentation,
    classes: int,
    weights: Sequence[float],
) -> Objective:
    """The weighted sum of the episodic, dense and global losses, on `with_classes` batches."""

    def init(key: Array, images: Array) -> Variables:
        learner_key, dense_key, global_key = jax.random.split(key, 3)
        variables = learner.init(learner_key, images, shape.ways)
        width = apply_backbone(backbone, variables["backbone"], images, None, "maps")[0].shape[-1]
        heads = {
            "dense": init_linear(dense_key, width, classes)["kernel"].T,
            "global": init_linear(global_key, width, classes),
        }
        return variables | {"head": variables["head"] | {_SOURCE_HEADS: heads}}

    def loss(params: Tree, state: Tree, batch: Batch, key: Array, progress: Array) -> Tree:
        sources, labels = jnp.divmod(batch.labels, shape.ways)
        episode, heads = Batch(batch.images, labels), params["head"][_SOURCE_HEADS]
        outcome, answers = rehearsed(learner, shape, augment, params, state, episode, key, progress)
        if outcome.maps is None:
            raise UserError("train.objective=multi_head suits only that learner. Set it to auto.")
        size = shape.support_size
        terms = (
            losses.cross_entropy(outcome.log_probabilities, answers),
            dense_loss(outcome.maps[size:], heads["dense"], sources[size:]),
            losses.cross_entropy(classify(heads["global"], outcome.maps.mean((1, 2))), sources),
        )
        metrics = {"accuracy": losses.accuracy(outcome.log_probabilities, answers)}
        return (jnp.array(weights) * jnp.stack(terms)).sum(), (outcome.statistics, metrics)

    return Objective(init, loss, learner.splits_images)


def dense_loss(maps: Array, centres: Array, labels: Array) -> Array:
    """Classifies every position of `maps` by its squared distances to `centres` [classes, d]."""
    positions = maps.reshape(-1, maps.shape[-1])
    log_probabilities = jax.nn.log_softmax(closeness(positions, centres))
    return losses.cross_entropy(log_probabilities, labels.repeat(len(positions) // len(labels)))


def without_source_heads(head: Tree) -> Tree:
    """The learner's own head, from that of any episodic objective."""
    if isinstance(head, dict):
        return {name: part for name, part in head.items() if name != _SOURCE_HEADS}
    return head
