"""Fixed features of small grey images. Nothing here is trained, or reads a label.

Inside, images are [height, width, ..., batch], so that every loop runs along the batch.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax import parallel
from fsl_jax.errors import require
from fsl_jax.learners.geometry import product

_SIDE, _MIDDLE, _GRID = 28, 14, 5
_SPREAD = 2.1  # Deviations of the ink from the centre to the edge.
_ASPECT = 0.6  # 1 would stretch each digit to a square, and 0 keep its shape.
_BATCH, _ROWS_AT_ONCE = 64, 5000


def gradient_features(images: np.ndarray) -> np.ndarray:
    """[n, 1200], of length 1, from bright strokes on black, uint8 [n, height, width].

    Each image is straightened by its moments. Two layers then take gradients in several
    directions and blur them, as a scattering network (Bruna and Mallat, 2013) does.
    """
    require(images.ndim == 3, f"Images must be [n, height, width], not {list(images.shape)}.")
    features = np.empty((len(images), _GRID**2 * 8 * 6), np.float32)
    for start in range(0, len(images), _ROWS_AT_ONCE):
        features[start : start + _ROWS_AT_ONCE] = _in_batches(images[start : start + _ROWS_AT_ONCE])
    return features


def straightened(images: Array) -> Array:
    """Centred, upright and of one size, [28, 28, batch], by linear interpolation."""
    y, x = np.indices(images.shape[:2], np.float32)[..., None]
    ink = images / jnp.maximum(images.sum((0, 1)), 1e-6)

    def mean(values: Array | np.ndarray) -> Array:
        return (ink * values).sum((0, 1))

    def resampled(lines: Array, places: Array) -> Array:
        shares = (jnp.maximum(1 - jnp.abs(places - i), 0) * line for i, line in enumerate(lines))
        return functools.reduce(jnp.add, shares)

    centre_y, centre_x = mean(y), mean(x)
    down, across = y - centre_y, x - centre_x
    height = mean(down**2) + 0.1  # A lone row or column of ink must not be enlarged without end.
    slant = mean(down * across) / height
    deviations = jnp.sqrt(jnp.stack([height, mean((across - slant * down) ** 2) + 0.1]))
    tall, wide = deviations**_ASPECT * deviations.max(0) ** (1 - _ASPECT)
    steps = np.linspace(-_SPREAD, _SPREAD, _SIDE, dtype=np.float32)[:, None]
    rows = resampled(images, (centre_y + steps * tall)[:, None])
    columns = centre_x + steps * wide + (slant * steps * tall)[:, None]
    return resampled(rows.swapaxes(0, 1)[:, :, None], columns)


def directed_gradients(maps: Array, directions: int, sharpness: int) -> Array:
    """Sobel's gradient length, times the cosine to each direction raised to `sharpness`.

    The directions become axis 2.
    """
    padded = jnp.pad(maps, [(1, 1), (1, 1)] + [(0, 0)] * (maps.ndim - 2))
    down, across = padded[2:] - padded[:-2], padded[:, 2:] - padded[:, :-2]
    down = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])[:, :, None]
    across = (across[:-2] + 2 * across[1:-1] + across[2:])[:, :, None]
    angles = np.linspace(0, 2 * np.pi, directions, False, dtype=np.float32)
    angles = angles.reshape(-1, *[1] * (maps.ndim - 2))
    along = jnp.maximum(across * np.cos(angles) + down * np.sin(angles), 0)
    return along * (along * jax.lax.rsqrt(down**2 + across**2 + 1e-8)) ** (sharpness - 1)


def principal_components(features: np.ndarray, count: int, *others: np.ndarray) -> list[np.ndarray]:
    """`features` [n, d], and any `others`, on its strongest `count` axes about its mean."""
    mean = features.mean(0, np.float64).astype(np.float32)
    scatter = sum(np.asarray(_scatter(part, mean), np.float64) for part in _parts(features))
    axes = np.linalg.eigh(scatter)[1][:, ::-1][:, :count].astype(np.float32)
    axes *= np.sign(axes[np.abs(axes).argmax(0), range(axes.shape[1])])
    return [
        np.vstack([_projected(part, mean, axes) for part in _parts(x)]) for x in (features, *others)
    ]


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))


@jax.jit
def _projected(rows: Array, mean: Array, axes: Array) -> Array:
    return product(rows - mean, axes)


@jax.jit
def _scatter(rows: Array, mean: Array) -> Array:
    return product((rows - mean).T, rows - mean)


@jax.jit
def _in_batches(images: Array) -> Array:
    def one_batch(_: None, images: Array) -> Array:
        maps = straightened(images.transpose(1, 2, 0) / 255)
        maps = _compressed(_blurred(directed_gradients(maps, 8, 6), _MIDDLE, 1.0), roots=1)
        maps = _compressed(_blurred(directed_gradients(maps, 6, 4), _GRID, 1.7), roots=2)
        features = maps.reshape(-1, _BATCH)
        return (features * jax.lax.rsqrt((features**2).sum(0) + 1e-12)).T

    return parallel.map_rows(one_batch, None, images, _BATCH)


def _compressed(maps: Array, roots: int) -> Array:
    """To the power 3/4 or 5/8, by square roots, which are many times quicker than `**`."""
    root = smaller = jnp.sqrt(maps)
    for _ in range(roots):
        smaller = jnp.sqrt(smaller)
    return root * smaller


def _blurred(maps: Array, side: int, deviation: float) -> Array:
    """Gaussian sums on a grid of `side` by `side`."""
    centres = (np.arange(side)[:, None] + 0.5) * len(maps) / side - 0.5
    weights = np.exp(-((np.arange(len(maps)) - centres) ** 2) / (2 * deviation**2), dtype="f")
    rows = product(weights, maps.reshape(len(maps), -1)).reshape(side, len(maps), -1)
    return product(np.stack([weights] * side), rows).reshape(side, side, *maps.shape[2:]) + 1e-9
