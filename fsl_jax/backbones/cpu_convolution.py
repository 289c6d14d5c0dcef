"""A convolution and its two gradients as matrix products, for XLA's CPU backend.

XLA's CPU matrix product is about twice as fast as its convolution, and a convolution's gradient
inside a loop is 20 to 40 times slower still. Large 3x3 convolutions use Winograd's F(4x4, 3x3)
(Lavin and Gray, 2016), which needs a quarter of the multiplications; the rest multiply patches.

Images are [n, height, width, channels] and kernels [size, size, inputs, outputs].
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.backbones.fusion import unfused

_TILE = 4  # Outputs along the side of a Winograd tile, which reads `_TILE + 2` inputs.
_GROUP_BYTES, _NARROW = 2**20, 96


class Geometry(NamedTuple):
    """All that is static in a convolution: the input's sides, the kernel's side and the stride."""

    height: int
    width: int
    size: int
    stride: int

    @property
    def padding(self) -> int:
        return (self.size - 1) // 2

    @property
    def output(self) -> tuple[int, int]:
        rows, columns = (
            (side + 2 * self.padding - self.size) // self.stride + 1
            for side in (self.height, self.width)
        )
        return rows, columns


def forward(images: Array, kernel: Array, geometry: Geometry) -> Array:
    if _winograd_pays(images, kernel.shape[2:], geometry):
        transformed = _transform(_KERNEL, lax.collapse(kernel, 0, 2))

        def convolve_group(group: Array) -> Array:
            return _untile(_transform(_OUTPUT, _input_tiles(group) @ transformed), geometry)

        return lax.collapse(_over_groups(convolve_group, kernel.shape[3], images), 0, 2)
    outputs = patches(images, geometry) @ lax.collapse(kernel, 0, 3)
    return outputs.reshape(len(images), *geometry.output, -1)


def image_gradient(cotangent: Array, kernel: Array, geometry: Geometry) -> Array:
    rows, (inputs, outputs) = lax.collapse(cotangent, 0, 3), kernel.shape[2:]
    # Turning the kernel is a pass over it, which is slow where it is larger than the maps.
    if geometry.stride == 1 and geometry.size % 2 and len(rows) >= outputs:
        return forward(cotangent, kernel[::-1, ::-1].swapaxes(2, 3), geometry)
    by_tap = lax.dot_general(rows, lax.collapse(kernel, 0, 3), (((1,), (1,)), ((), ())))
    shares = _take(by_tap.reshape(-1, inputs), _tap_index(len(cotangent), geometry))
    return functools.reduce(jnp.add, shares)


def kernel_gradient(images: Array, cotangent: Array, geometry: Geometry) -> Array:
    count, inputs, outputs = len(images), images.shape[-1], cotangent.shape[-1]
    if _winograd_pays(images, (inputs, outputs), geometry):
        # Images and cotangent swap roles, which mirrors the kernel, so that XLA can share the
        # cotangent's tiles with `image_gradient`.
        def multiply(images: Array, cotangent: Array) -> Array:
            return _transform(_OUTPUT.T, _transposed(_tile(images))) @ _input_tiles(cotangent)

        products = _over_groups(multiply, outputs, images, cotangent).sum(0)
        return _transform(_KERNEL.T, products).reshape(3, 3, inputs, outputs)[::-1, ::-1]
    rows = patches(images, geometry)
    # The left operand has to be transposed, so it is the narrower one.
    if rows.shape[1] < outputs < len(rows) // count * 4:
        by_image = _transposed(rows.reshape(count, -1, rows.shape[1]))
        gradient = (by_image @ lax.collapse(cotangent, 1, 3)).sum(0)
    elif len(rows) < outputs:
        gradient = _transposed(rows) @ lax.collapse(cotangent, 0, 3)
    else:
        gradient = _transposed(_transposed(lax.collapse(cotangent, 0, 3)) @ rows)
    return gradient.reshape(geometry.size, geometry.size, inputs, outputs)


def patch_moments(images: Array, geometry: Geometry) -> tuple[Array, Array]:
    rows = patches(images, geometry)
    rows = rows.reshape(len(images), -1, rows.shape[1])
    return rows.mean(1), _transposed(rows) @ rows / rows.shape[1]


def patches(images: Array, geometry: Geometry) -> Array:
    """What each output pixel sees: [n * output pixels, size * size * channels]."""
    _, _, size, stride = geometry
    if size == stride == 1:
        return lax.collapse(images, 0, 3)
    index = _window_index(images.shape, size, stride, geometry.padding, geometry.output)
    return _take(images, index).reshape(len(index), -1)


def _winograd_pays(images: Array, channels: tuple[int, ...], geometry: Geometry) -> bool:
    """Whether enough full tiles share the cost of transforming the kernel. It needs float32."""
    tiles = len(images) * (geometry.height // _TILE) * (geometry.width // _TILE)
    dense_3x3 = (geometry.size, geometry.stride) == (3, 1)
    return dense_3x3 and min(channels) >= 16 and tiles >= 32 and images.itemsize >= 4


def _over_groups(function: Callable[..., Array], outputs: int, *arrays: Array) -> Array:
    """Stacks `function` of equal groups of images, whose tiles stay in the cache between passes.

    A wide kernel would not stay there beside them, and then all the images are one group.
    """
    count, inputs = len(arrays[0]), arrays[0].shape[-1]
    wanted = max(_GROUP_BYTES * count // arrays[0].nbytes, 1)
    size = min((x for x in range(1, count + 1) if not count % x), key=lambda x: abs(x - wanted))
    if size == count or 2 * size < wanted or inputs * outputs > _NARROW**2:
        return function(*arrays)[None]
    groups = [array.reshape(-1, size, *array.shape[1:]) for array in arrays]
    return lax.map(lambda each: function(*each), groups)


def _winograd_matrices() -> list[np.ndarray]:
    """Toom-Cook's input, kernel and output transforms, on flattened square tiles."""
    points = [0, 2 / 3, -2 / 3, 3 / 2, -3 / 2]  # Near 1 in size, to keep rounding errors small.

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    one_axis = np.linalg.inv(powers(_TILE + 2)).T, powers(3), powers(_TILE).T
    return [np.kron(matrix, matrix) for matrix in one_axis]


_INPUT, _KERNEL, _OUTPUT = _winograd_matrices()


def _transform(matrix: np.ndarray, stack: Array) -> Array:
    return jnp.tensordot(jnp.asarray(matrix, stack.dtype), stack, axes=1)


def _transposed(matrices: Array) -> Array:
    return unfused(jnp.matrix_transpose, matrices)


def _take(array: Array, index: Array) -> Array:
    """Rows of `array`, counted over all its leading axes; zeros where the index is negative."""

    def take(rows: Array, index: Array) -> Array:
        taken = rows.at[index].get(mode="clip", wrap_negative_indices=False)
        return jnp.where(index[:, None] < 0, 0, taken)

    rows = array.reshape(-1, array.shape[-1])
    return unfused(take, rows, index.reshape(-1)).reshape(*index.shape, -1)


def _window_index(
    shape: tuple[int, ...], size: int, stride: int, before: int, grid: tuple[int, int]
) -> Array:
    """Pixel numbers of square windows on a grid, [windows, size * size]; -1 is off the image."""
    count, height, width, _ = shape
    corners = np.indices(grid).reshape(2, -1, 1) * stride - before
    y, x = corners + np.indices((size, size)).reshape(2, 1, -1)
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    starts = jnp.arange(count)[:, None, None] * height * width
    return jnp.where(inside, starts + (y * width + x), -1).reshape(-1, size * size)


def _tap_index(count: int, geometry: Geometry) -> Array:
    """The rows of `patches`' values, [windows * size * size], that each pixel goes to, or -1.

    It is [most windows over a pixel, count, height, width].
    """
    height, width, size, stride = geometry
    (rows, columns), most = geometry.output, -(-size // stride)
    padded = np.indices((height, width))[:, None] + geometry.padding
    row, column = windows = padded // stride - np.indices((most, most)).reshape(2, -1, 1, 1)
    y, x = padded - stride * windows
    is_tap = (
        (row >= 0) & (row < rows) & (column >= 0) & (column < columns) & (y < size) & (x < size)
    )
    first_image = ((row * columns + column) * size + y) * size + x
    starts = jnp.arange(count)[:, None, None] * rows * columns * size**2
    return jnp.where(is_tap[:, None], starts + first_image[:, None], -1)


def _tile_grid(height: int, width: int) -> tuple[int, int]:
    return -(-height // _TILE), -(-width // _TILE)


def _tile(images: Array, margin: int = 0) -> Array:
    """4x4 tiles with a margin all round: [pixels of a tile, tiles, channels]."""
    grid = _tile_grid(*images.shape[1:3])
    return _take(images, _window_index(images.shape, _TILE + 2 * margin, _TILE, margin, grid).T)


def _input_tiles(images: Array) -> Array:
    return _transform(_INPUT, _tile(images, margin=1))


def _untile(tiles: Array, geometry: Geometry) -> Array:
    rows, columns = _tile_grid(geometry.height, geometry.width)
    (row, column), (y, x) = np.divmod(np.indices((geometry.height, geometry.width)), _TILE)
    first_image = (y * _TILE + x) * tiles.shape[1] + row * columns + column
    starts = jnp.arange(0, tiles.shape[1], rows * columns)[:, None, None]
    return _take(tiles, starts + first_image)
