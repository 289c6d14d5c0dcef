"""Turns draws into batches of pixels on the devices. Both feeders give identical batches."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding

from fsl_jax.data.image_set import Pixels
from fsl_jax.data.sampling import Draw
from fsl_jax.parallel import Resources, from_own_share, own_share, replicate

_PREFETCH = 4


class Batch(NamedTuple):
    """uint8 `images` [..., size, size, channels] and their `labels` [...]."""

    images: jax.Array
    labels: jax.Array


Feeder = Callable[[Iterable[Draw]], Iterator[Batch]]


def make_feeder(images: Pixels, sharding: NamedSharding, resources: Resources) -> Feeder:
    """A function from draws to batches, whose first axis is split by `sharding`."""
    too_large = images.nbytes > resources.budget_mb * 2**20
    if resources.feeder == "stream" or (resources.feeder == "auto" and too_large):
        return functools.partial(_stream, images, sharding)
    # Flat rows, because an accelerator would pad a last axis of three channels.
    rows = replicate(images[:].reshape(len(images), -1), sharding.mesh)

    def feed(draws: Iterable[Draw]) -> Iterator[Batch]:
        for draw in draws:
            indices, labels = from_own_share(own_share(draw, sharding), sharding)
            yield Batch(_gather(rows, indices, images.shape[1:], sharding), labels)

    return feed


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gather(
    rows: jax.Array, indices: jax.Array, shape: tuple[int, ...], sharding: NamedSharding
) -> jax.Array:
    return jax.lax.with_sharding_constraint(rows[indices].reshape(*indices.shape, *shape), sharding)


def _stream(images: Pixels, sharding: NamedSharding, draws: Iterable[Draw]) -> Iterator[Batch]:
    """Reads ahead from the mapped file on `tf.data`'s threads, in order."""
    tf = tensorflow()

    def read(indices: Any, labels: Any) -> Any:
        return tf.numpy_function(lambda rows: images[rows], [indices], tf.uint8), labels

    signature = (tf.TensorSpec(None, tf.int32),) * 2
    dataset = tf.data.Dataset.from_generator(
        lambda: (tuple(own_share(draw, sharding)) for draw in draws), output_signature=signature
    )
    dataset = dataset.map(read, num_parallel_calls=_PREFETCH, deterministic=True)
    for pixels, labels in dataset.prefetch(_PREFETCH).as_numpy_iterator():
        yield from_own_share(Batch(pixels, labels), sharding)


@functools.cache
def tensorflow() -> Any:
    """Imported only when needed, since that takes seconds, and kept off the accelerators."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Unused here, and it prints a notice.
    import tensorflow as tf

    for kind in ("GPU", "TPU"):
        tf.config.set_visible_devices([], kind)
    return tf
