"""DropBlock (Ghiasi, Lin and Le, 2018). With squares of one pixel it is dropout."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.parallel import image_numbers, total_over_images


def drop_blocks(maps: Array, batch_mask: Array, key: Array, rate: Array, size: int) -> Array:
    """Zeroes about `rate` of each channel in squares, and scales up the rest to make up for them.

    Args:
        maps: [n, height, width, channels].
        batch_mask: [n], the images over which survivors are counted.
        key: Each image folds in its place, so the squares do not depend on the devices.
        rate: The share of values that would go if no squares overlapped.
        size: The side of a square; at most the maps' own. Squares lie wholly inside.
    """
    count, height, width, channels = maps.shape
    size = min(size, height, width)
    rows, columns = height - size + 1, width - size + 1
    chance = rate * height * width / (size**2 * rows * columns)

    def corners(number: Array) -> Array:
        image_key = jax.random.fold_in(key, number)
        return jax.random.bernoulli(image_key, chance, (rows, columns, channels))

    dropped = jax.vmap(corners)(image_numbers(count))
    for axis in (1, 2):
        dropped = _widened(dropped, axis, size)
    kept = jnp.where(batch_mask, 1 - dropped.mean((1, 2, 3)), 0)
    images, survivors = total_over_images((batch_mask.sum(), kept.sum()))
    return jnp.where(dropped, 0, maps * (images / jnp.maximum(survivors, 1e-6)))


def _widened(marks: Array, axis: int, size: int) -> Array:
    """Each mark becomes a run of `size` along `axis`, which grows by `size - 1`."""
    shifted = (
        jnp.pad(marks, [(by, size - 1 - by) if each == axis else (0, 0) for each in range(4)])
        for by in range(size)
    )
    return functools.reduce(jnp.logical_or, shifted)
