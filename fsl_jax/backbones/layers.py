"""The layers that backbones share.

Every layer takes a `batch_mask`. None normalises with running statistics, so each image is treated
alone. A boolean [n] normalises all n images with the statistics of the marked ones, and updates
the running statistics if the collection `batch_stats` is mutable.
"""

import dataclasses
import functools
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fsl_jax.backbones.convolution import convolve
from fsl_jax.backbones.fusion import computed_once
from fsl_jax.backbones.pooling import first_layer_moments, max_pool_2x2, pooled_first_layer
from fsl_jax.parallel import total_over_images

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_MOMENTUM = 0.9  # PyTorch's 0.1.
TRAINING = "training"
"""A collection given in training alone: its `key`, and the `progress` from 0 to 1."""
CONSTANTS = "constants"
"""A collection that is drawn once, and that neither training nor adaptation changes."""

he_normal = nn.initializers.variance_scaling(2.0, "fan_out", "normal")


class Backbone(nn.Module):
    """A feature extractor in two parts, so that a frozen trunk is computed once per image.

    Subclasses keep the last block's variables in a submodule named `last_block`. One whose
    only batch statistics are `ConvNorm`'s may set `splits_images`, which lets several devices
    share the images of one training episode or batch.

    Attributes:
        bfloat16: Multiply in bfloat16. Weights, statistics and features stay float32.
    """

    bfloat16: bool = dataclasses.field(default=False, kw_only=True)
    splits_images: ClassVar[bool] = False
    smallest_image: ClassVar[int] = 1

    def __call__(self, images: Array, batch_mask: Array | None = None) -> Array:
        """Maps images in [0, 1], [n, height, width, channels], to features [n, d]."""
        return self.top(self.trunk(images, batch_mask), batch_mask)

    def trunk(self, images: Array, batch_mask: Array | None = None) -> Array:
        """The feature maps that enter the last block."""
        raise NotImplementedError

    def top(self, maps: Array, batch_mask: Array | None = None) -> Array:
        """The last block and the pooling after it."""
        raise NotImplementedError

    def maps(self, images: Array, batch_mask: Array | None = None) -> Array:
        """The last block's output, [n, height, width, channels], not yet pooled or flattened."""
        return self.both_maps(images, batch_mask)[1]

    def both_maps(self, images: Array, batch_mask: Array | None = None) -> tuple[Array, Array]:
        """What enters the last block, and what leaves it."""
        entering = self.trunk(images, batch_mask)
        return entering, nn.relu(self.last_block(entering, batch_mask))


def product_dtype(layer: nn.Module) -> Any:
    """Of the products in a layer, as the `Backbone` around it says. None leaves its input's."""
    while isinstance(layer.parent, nn.Module) and not isinstance(layer, Backbone):
        layer = layer.parent
    return jnp.bfloat16 if isinstance(layer, Backbone) and layer.bfloat16 else None


def enlarged(images: Array, side: int) -> Array:
    """Bicubically, if they are smaller than `side`."""
    if images.shape[1] >= side:
        return images
    return jax.image.resize(images, (len(images), side, side, images.shape[3]), "cubic").clip(0, 1)


def standardise(images: Array) -> Array:
    """Centres colour images. Grey ones stay as they are, so that padding is their background."""
    if images.shape[-1] != 3:
        return images
    return (images - IMAGENET_MEAN) / IMAGENET_DEVIATION


class ConvNorm(nn.Module):
    """A convolution without bias, BatchNorm, and optionally 2x2 max-pooling.

    BatchNorm follows PyTorch's, down to the unbiased running variance. Pooling is done before
    normalising, on a quarter of the values: the two commute once the sign of BatchNorm's scale
    has been moved into the kernel.
    """

    channels: int
    size: int = 3
    stride: int = 1
    pool: bool = False
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, maps: Array, batch_mask: Array | None) -> Array:
        shape = (self.size, self.size, maps.shape[-1], self.channels)
        kernel = self.param("kernel", he_normal, shape)
        scale = self.param("scale", nn.initializers.ones, self.channels)
        bias = self.param("bias", nn.initializers.zeros, self.channels)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, self.channels)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, self.channels)

        sign = jnp.where(scale < 0, -1.0, 1.0) if self.pool else 1.0
        kernel = kernel * sign
        sides = maps.shape[1:3]
        first_layer = maps.shape[-1] <= 3 and (self.size, self.stride) == (3, 1)
        if self.pool and first_layer and not np.remainder(sides, 2).any():
            outputs = pooled_first_layer(maps, kernel)
            moments = functools.partial(first_layer_moments, maps, kernel)
        else:
            given = maps.astype(product_dtype(self) or maps.dtype)
            outputs = convolve(given, kernel, self.stride).astype(maps.dtype)
            sides, moments = outputs.shape[1:3], functools.partial(_moments, outputs)
            outputs = max_pool_2x2(outputs) if self.pool else outputs

        if batch_mask is None:
            mean, variance = sign * running_mean.value, running_variance.value
        else:
            weights = batch_mask.astype(jnp.float32)
            images, sums = total_over_images((weights.sum(), jnp.stack(moments(weights))))
            mean, square = computed_once(sums) / jnp.maximum(images, 1)
            variance = jnp.maximum(square - mean**2, 0)
            if self.is_mutable_collection("batch_stats") and not self.is_initializing():
                count = images * float(np.prod(sides))
                rate = jnp.where(count > 1, 1 - _MOMENTUM, 0)  # One value has no variance.
                unbiased = variance * count / jnp.maximum(count - 1, 1)
                running_mean.value += rate * (sign * mean - running_mean.value)
                running_variance.value += rate * (unbiased - running_variance.value)
        gain = sign * scale * lax.rsqrt(variance + self.epsilon)
        return outputs * computed_once(gain) + computed_once(bias - mean * gain)


def _moments(maps: Array, weights: Array) -> tuple[Array, Array]:
    """Each channel's spatial mean and mean square, summed over images with `weights` [n]."""
    weights = weights[:, None]
    return (weights * maps.mean((1, 2))).sum(0), (weights * (maps**2).mean((1, 2))).sum(0)
