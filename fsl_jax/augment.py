"""Random changes to training images, as pure functions of a key, and fixed views for testing.

Images are float [n, height, width, channels] in [0, 1], and each gets its own draw.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def to_float(pixels: Array) -> Array:
    return pixels.astype(jnp.float32) / 255


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The changes to make, in this order. The defaults change nothing.

    Attributes:
        min_crop_area: Below 1, crop at least this share of the area and enlarge it again.
        warp: Rotate, shear and stretch: the spread of each entry of the linear map.
        shift: Move by up to this many pixels, as padding with zeros and cropping does.
        jitter: Scale brightness, contrast and saturation by factors within this of 1.
        flip: Mirror half of the images.
    """

    min_crop_area: float = 1.0
    warp: float = 0.0
    shift: int = 0
    jitter: float = 0.0
    flip: bool = False

    def __call__(self, images: Array, key: Array) -> Array:
        keys = jax.random.split(key, 5)
        if self.min_crop_area < 1:
            images = random_resized_crop(images, keys[0], self.min_crop_area)
        if self.warp:
            images = random_warp(images, keys[1], self.warp)
        if self.shift:
            images = random_shift(images, keys[2], self.shift)
        if self.jitter:
            images = random_jitter(images, keys[3], self.jitter)
        if self.flip:
            images = random_flip(images, keys[4])
        return images


# Rows down and columns right, in sixteenths of a side, and whether the view is mirrored.
VIEWS = (
    *((0, 0, False), (0, 0, True), (1, 1, False), (-1, -1, True), (1, -1, False), (-1, 1, True)),
    *((1, 1, True), (-1, -1, False), (1, -1, True), (-1, 1, False)),
)


def fixed_view(images: Array, down: int, right: int, mirrored: bool) -> Array:
    """One of `VIEWS`, for averaging at test time. The edge pixels fill what a shift uncovers."""
    for axis, direction in ((1, down), (2, right)):
        side = images.shape[axis]
        if direction:
            sources = np.arange(side) - direction * max(side // 16, 1)
            images = jnp.take(images, sources.clip(0, side - 1), axis, mode="clip")
    return images[:, :, ::-1] if mirrored else images


def random_resized_crop(images: Array, key: Array, min_area: float) -> Array:
    """Crops with an aspect between 3:4 and 4:3, cut to fit the image, and resizes bilinearly."""
    sides = np.array(images.shape[1:3])

    def crop(image: Array, draws: Array) -> Array:
        area = min_area + (1 - min_area) * draws[0]
        aspect = (4 / 3) ** (2 * draws[1] - 1)
        share = jnp.minimum(jnp.sqrt(area * jnp.stack([aspect, 1 / aspect])), 1)
        corner = draws[2:] * (1 - share) * sides
        return jax.image.scale_and_translate(
            image, image.shape, (0, 1), 1 / share, -corner / share, "linear"
        )

    return jax.vmap(crop)(images, jax.random.uniform(key, (len(images), 4)))


def random_warp(images: Array, key: Array, strength: float) -> Array:
    """Applies the identity plus uniform noise in ±`strength` about the centre, bilinearly."""
    centre = (np.array(images.shape[1:3]) - 1).reshape(2, 1, 1) / 2
    y, x = np.indices(images.shape[1:3]) - centre

    def warp(plane: Array, matrix: Array) -> Array:
        source = matrix[:, :1, None] * y + matrix[:, 1:, None] * x + centre
        return map_coordinates(plane, list(source), order=1)

    noise = jax.random.uniform(key, (len(images), 2, 2), minval=-strength, maxval=strength)
    return jax.vmap(jax.vmap(warp, (2, None), 2))(images, jnp.eye(2) + noise)


def random_shift(images: Array, key: Array, pixels: int) -> Array:
    padded = jnp.pad(images, ((0, 0), (pixels, pixels), (pixels, pixels), (0, 0)))
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * pixels + 1)

    def crop(image: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(image, (corner[0], corner[1], 0), images.shape[1:])

    return jax.vmap(crop)(padded, corners)


def random_jitter(images: Array, key: Array, strength: float) -> Array:
    shape = (3, len(images), 1, 1, 1)
    factors = jax.random.uniform(key, shape, minval=1 - strength, maxval=1 + strength)
    return enhance(images, *factors)


def enhance(images: Array, brightness: Array, contrast: Array, saturation: Array) -> Array:
    """Pillow's three enhancements, in this order. A factor of 1 changes nothing."""

    def grey(images: Array) -> Array:
        return (images * _LUMA).sum(-1, keepdims=True) if images.shape[-1] == 3 else images

    def blend(images: Array, other: Array | float, factor: Array) -> Array:
        return jnp.clip(other + factor * (images - other), 0, 1)

    images = blend(images, 0.0, brightness)
    images = blend(images, grey(images).mean((1, 2), keepdims=True), contrast)
    return blend(images, grey(images), saturation)


def random_flip(images: Array, key: Array) -> Array:
    mirrored = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
    return jnp.where(mirrored, images[:, :, ::-1], images)
