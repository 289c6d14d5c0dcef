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
_YIQ = np.array([_LUMA, [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]], np.float32)


def to_float(pixels: Array) -> Array:
    return pixels.astype(jnp.float32) / 255


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The changes to make, in this order. The defaults change nothing.

    Attributes:
        min_crop_area: Below 1, crop at least this share of the area and enlarge it again.
        max_crop_area: The most that such a crop keeps.
        warp: Rotate, shear and stretch: the spread of each entry of the linear map.
        rotate: Turn by up to this many degrees either way, with black corners.
        shift: Move by up to this many pixels, as padding with zeros and cropping does.
        jitter: Scale brightness, contrast and saturation by factors within this of 1.
        saturation_share: Saturation gets this share of `jitter`.
        hue: Turn the colours by up to this share of the colour circle.
        colour_chance: The share of the images that get `jitter` and `hue`.
        grey: The share of the images that lose their colour.
        flip: Mirror half of the images.
        flip_vertically: Turn half of the images upside down.
    """

    min_crop_area: float = 1.0
    max_crop_area: float = 1.0
    warp: float = 0.0
    rotate: float = 0.0
    shift: int = 0
    jitter: float = 0.0
    saturation_share: float = 1.0
    hue: float = 0.0
    colour_chance: float = 1.0
    grey: float = 0.0
    flip: bool = False
    flip_vertically: bool = False

    def __call__(self, images: Array, key: Array) -> Array:
        keys = jax.random.split(key, 10)
        if self.min_crop_area < 1:
            images = random_resized_crop(images, keys[0], self.min_crop_area, self.max_crop_area)
        if self.warp:
            images = random_warp(images, keys[1], self.warp)
        if self.rotate:
            images = random_rotation(images, keys[5], self.rotate)
        if self.shift:
            images = random_shift(images, keys[2], self.shift)
        recoloured = images
        if self.jitter:
            recoloured = random_jitter(recoloured, keys[3], self.jitter, self.saturation_share)
        if self.hue and images.shape[-1] == 3:
            recoloured = random_hue(recoloured, keys[6], self.hue)
        images = sometimes(keys[7], self.colour_chance, recoloured, images)
        if self.grey:
            images = sometimes(keys[8], self.grey, _grey(images), images)
        if self.flip:
            images = sometimes(keys[4], 0.5, images[:, :, ::-1], images)
        if self.flip_vertically:
            images = sometimes(keys[9], 0.5, images[:, ::-1], images)
        return images


def sometimes(key: Array, chance: float, changed: Array, images: Array) -> Array:
    """Each image's changed form with this `chance`, and otherwise the image."""
    if chance == 1 and changed.shape == images.shape:
        return changed
    return jnp.where(jax.random.bernoulli(key, chance, (len(images), 1, 1, 1)), changed, images)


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


def random_resized_crop(images: Array, key: Array, min_area: float, max_area: float = 1.0) -> Array:
    """Crops with an aspect between 3:4 and 4:3, cut to fit the image, and resizes bilinearly."""
    sides = np.array(images.shape[1:3])

    def crop(image: Array, draws: Array) -> Array:
        area = min_area + (max_area - min_area) * draws[0]
        aspect = (4 / 3) ** (2 * draws[1] - 1)
        share = jnp.minimum(jnp.sqrt(area * jnp.stack([aspect, 1 / aspect])), 1)
        corner = draws[2:] * (1 - share) * sides
        return jax.image.scale_and_translate(
            image, image.shape, (0, 1), 1 / share, -corner / share, "linear"
        )

    return jax.vmap(crop)(images, jax.random.uniform(key, (len(images), 4)))


def random_warp(images: Array, key: Array, strength: float) -> Array:
    """Applies the identity plus uniform noise in ±`strength`."""
    noise = jax.random.uniform(key, (len(images), 2, 2), minval=-strength, maxval=strength)
    return transform(images, jnp.eye(2) + noise)


def random_rotation(images: Array, key: Array, degrees: float) -> Array:
    angles = jax.random.uniform(key, (len(images),), minval=-degrees, maxval=degrees)
    return transform(images, rotations(jnp.radians(angles)))


def rotations(angles: Array) -> Array:
    """[n, 2, 2], from radians [n]."""
    cosine, sine = jnp.cos(angles), jnp.sin(angles)
    return jnp.stack([cosine, sine, -sine, cosine], 1).reshape(-1, 2, 2)


def transform(images: Array, matrices: Array) -> Array:
    """Each pixel takes the value at `matrix` times its offset from the centre, bilinearly."""
    centre = (np.array(images.shape[1:3]) - 1).reshape(2, 1, 1) / 2
    y, x = np.indices(images.shape[1:3]) - centre

    def warp(plane: Array, matrix: Array) -> Array:
        source = matrix[:, :1, None] * y + matrix[:, 1:, None] * x + centre
        return map_coordinates(plane, list(source), order=1)

    return jax.vmap(jax.vmap(warp, (2, None), 2))(images, matrices)


def random_shift(images: Array, key: Array, pixels: int) -> Array:
    padded = jnp.pad(images, ((0, 0), (pixels, pixels), (pixels, pixels), (0, 0)))
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * pixels + 1)

    def crop(image: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(image, (corner[0], corner[1], 0), images.shape[1:])

    return jax.vmap(crop)(padded, corners)


def random_jitter(images: Array, key: Array, strength: float, saturation: float = 1.0) -> Array:
    spread = strength * np.reshape([1, 1, saturation], (3, 1, 1, 1, 1))
    shape = (3, len(images), 1, 1, 1)
    return enhance(images, *jax.random.uniform(key, shape, minval=1 - spread, maxval=1 + spread))


def enhance(images: Array, brightness: Array, contrast: Array, saturation: Array) -> Array:
    """Pillow's three enhancements, in this order. A factor of 1 changes nothing."""

    def blend(images: Array, other: Array | float, factor: Array) -> Array:
        return jnp.clip(other + factor * (images - other), 0, 1)

    images = blend(images, 0.0, brightness)
    images = blend(images, _grey(images).mean((1, 2), keepdims=True), contrast)
    return blend(images, _grey(images), saturation)


def random_hue(images: Array, key: Array, turns: float) -> Array:
    """Rotates the two colour axes of YIQ, which keeps the brightness."""
    angles = 2 * np.pi * jax.random.uniform(key, (len(images),), minval=-turns, maxval=turns)
    turned = jnp.pad(rotations(angles), ((0, 0), (1, 0), (1, 0))).at[:, 0, 0].set(1)
    mixes = np.linalg.inv(_YIQ) @ turned @ _YIQ
    return jnp.clip((mixes[:, None, None] * images[..., None, :]).sum(-1), 0, 1)


def _grey(images: Array) -> Array:
    return (images * _LUMA).sum(-1, keepdims=True) if images.shape[-1] == 3 else images
