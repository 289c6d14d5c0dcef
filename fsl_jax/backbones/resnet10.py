"""ResNet-10 (He et al., 2016), as in the CD-FSL benchmark (Guo et al., 2020)."""

import flax.linen as nn
from jax import Array

from fsl_jax.backbones.layers import Backbone, ConvNorm, standardise
from fsl_jax.backbones.pooling import max_pool_3x3


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions beside a shortcut, which is projected where the shape changes."""

    channels: int
    stride: int

    @nn.compact
    def __call__(self, maps: Array, batch_mask: Array | None) -> Array:
        hidden = ConvNorm(self.channels, stride=self.stride, name="first")(maps, batch_mask)
        residual = ConvNorm(self.channels, name="second")(nn.relu(hidden), batch_mask)
        if self.stride != 1 or maps.shape[-1] != self.channels:
            maps = ConvNorm(self.channels, 1, self.stride, name="shortcut")(maps, batch_mask)
        return nn.relu(residual + maps)


class ResNet10(Backbone):
    """A stem, four residual blocks and a spatial mean: `8 * width` features.

    Attributes:
        width: Channels of the first block; each later one doubles them.
        small_images: Start with a 3x3 convolution of stride 1, not 7x7 of stride 2, which would
            leave the last block a single pixel of a 32-pixel image.
    """

    width: int = 64
    small_images: bool = False
    splits_images = True

    def setup(self) -> None:
        self.stem = ConvNorm(self.width, 3, 1) if self.small_images else ConvNorm(self.width, 7, 2)
        self.blocks = [ResidualBlock(self.width << i, 2 if i else 1) for i in range(3)]
        self.last_block = ResidualBlock(8 * self.width, 2)

    def trunk(self, images: Array, batch_mask: Array | None = None) -> Array:
        maps = max_pool_3x3(nn.relu(self.stem(standardise(images), batch_mask)))
        for block in self.blocks:
            maps = block(maps, batch_mask)
        return maps

    def top(self, maps: Array, batch_mask: Array | None = None) -> Array:
        return self.last_block(maps, batch_mask).mean((1, 2))
