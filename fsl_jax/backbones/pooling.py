"""Max-pooling by reshaping: `lax.reduce_window` has a very slow gradient on a CPU."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.backbones.convolution import convolve, patch_moments
from fsl_jax.backbones.fusion import computed_once

_CORNERS = list(itertools.product((0, 1), repeat=2))


def max_pool_2x2(maps: Array) -> Array:
    """[n, height, width, channels] -> [n, height // 2, width // 2, channels]."""
    count, height, width, channels = maps.shape
    rows, columns = height // 2, width // 2
    windows = maps[:, : 2 * rows, : 2 * columns].reshape(count, rows, 2, columns, 2, channels)
    return _window_max(windows, (2, 4))


def max_pool_3x3(maps: Array) -> Array:
    """Stride 2 and padding 1, as in a ResNet's stem, for maps that are not negative."""
    for axis in (1, 2):
        pairs = -(-maps.shape[axis] // 2)
        widths = [(0, 0)] * 4
        widths[axis] = (2, 2 * pairs - maps.shape[axis])
        padded = jnp.pad(maps, widths).reshape(*maps.shape[:axis], -1, 2, *maps.shape[axis + 1 :])
        even, odd = jnp.unstack(padded, axis=axis + 1)
        before = lax.slice_in_dim(odd, 0, pairs, axis=axis)
        maps = jnp.maximum(before, lax.slice_in_dim(jnp.maximum(even, odd), 1, None, axis=axis))
    return maps


def pooled_first_layer(images: Array, kernel: Array) -> Array:
    """Equals `max_pool_2x2(convolve(images, kernel))` for a 3x3 kernel and even sides.

    One 4x4 patch feeds a whole pooling window, which is fewer values to gather than four 3x3 ones.
    """
    outputs = convolve(images, _window_kernel(kernel), stride=2)
    return _window_max(outputs.reshape(*outputs.shape[:3], 4, -1), (3,))


def first_layer_moments(images: Array, kernel: Array, weights: Array) -> tuple[Array, Array]:
    """Mean and mean square of each channel of `convolve(images, kernel)`, without computing it.

    They follow from the moments of the patches, which have fewer channels and no gradient.
    """
    kernel = lax.collapse(_window_kernel(kernel), 0, 3)
    with jax.default_matmul_precision("highest"):
        means, products = patch_moments(images, size=4, stride=2)
        mean = weights @ means @ kernel
        square = (jnp.tensordot(weights, products, axes=1) @ kernel * kernel).sum(0)
    return mean.reshape(4, -1).mean(0), square.reshape(4, -1).mean(0)


def _window_kernel(kernel: Array) -> Array:
    """A 3x3 kernel at each corner of a 4x4 one: [4, 4, inputs, 4 * outputs]."""
    corners = [jnp.pad(kernel, ((y, 1 - y), (x, 1 - x), (0, 0), (0, 0))) for y, x in _CORNERS]
    return jnp.concatenate(corners, axis=-1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _window_max(windows: Array, axes: tuple[int, ...]) -> Array:
    """The maximum over `axes`, which hold four values. The first maximum gets all the gradient."""
    return windows.max(axes)


@_window_max.defjvp
def _window_max_jvp(
    axes: tuple[int, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (windows,), (tangent,) = primals, tangents
    largest = _window_max(windows, axes)
    shape = [side if axis in axes else 1 for axis, side in enumerate(windows.shape)]
    winner = jnp.zeros_like(largest)
    for number, corner in reversed(list(enumerate(np.ndindex(*shape)))):
        index = tuple(at if axis in axes else slice(None) for axis, at in enumerate(corner))
        winner = jnp.where(windows[index] == largest, number, winner)
    won = jnp.expand_dims(computed_once(winner), axes) == np.arange(4.0).reshape(shape)
    return largest, jnp.where(won, tangent, 0).sum(axes)
