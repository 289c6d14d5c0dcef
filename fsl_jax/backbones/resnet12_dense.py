"""The ResNet-12 of Jiang et al. (2020, "A Transductive Multi-Head Model for Cross-Domain Few-Shot
Learning"), whose last maps are classified position by position.
"""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fsl_jax.backbones.dropblock import drop_blocks
from fsl_jax.backbones.layers import Backbone, ConvNorm
from fsl_jax.backbones.pooling import max_pool_2x2


class CeilingBlock(nn.Module):
    """Three 3x3 convolutions beside a 3x3 shortcut, pooling that keeps an odd edge, and dropout."""

    channels: int
    drop_rate: float

    @nn.compact
    def __call__(self, maps: Array, batch_mask: Array | None) -> Array:
        layer = functools.partial(ConvNorm, self.channels, epsilon=2e-5)
        hidden = maps
        for name in ("first", "second"):
            hidden = nn.relu(layer(name=name)(hidden, batch_mask))
        maps = layer(name="third")(hidden, batch_mask) + layer(name="shortcut")(maps, batch_mask)
        odd_edges = [(0, 0), *((0, side % 2) for side in maps.shape[1:3]), (0, 0)]
        maps = nn.relu(max_pool_2x2(jnp.pad(maps, odd_edges)))
        if batch_mask is None or not (self.drop_rate and self.has_rng("dropout")):
            return maps
        return drop_blocks(maps, batch_mask, self.make_rng("dropout"), jnp.array(self.drop_rate), 1)


class DenseResNet12(Backbone):
    """Four blocks on pixels that are not standardised, and a spatial mean: `8 * width` features.

    Attributes:
        width: Channels of the first block; each later one doubles them.
        drop_rate: Of the dropout that ends each block in training.
    """

    width: int = 64
    drop_rate: float = 0.1
    splits_images = True

    def setup(self) -> None:
        self.blocks = [CeilingBlock(self.width << i, self.drop_rate) for i in range(3)]
        self.last_block = CeilingBlock(8 * self.width, self.drop_rate)

    def trunk(self, images: Array, batch_mask: Array | None = None) -> Array:
        for block in self.blocks:
            images = block(images, batch_mask)
        return images

    def top(self, maps: Array, batch_mask: Array | None = None) -> Array:
        return self.last_block(maps, batch_mask).mean((1, 2))
