"""ResNet-50 (He et al., 2016), with the stride in the 3x3 convolutions, as PyTorch's has it."""

import flax.linen as nn
from jax import Array

from fsl_jax.backbones.layers import ConvNorm
from fsl_jax.backbones.resnet10 import ResNet


class Bottleneck(nn.Module):
    """A 3x3 convolution of `channels` between two 1x1 ones, which end with four times as many."""

    channels: int
    stride: int

    @nn.compact
    def __call__(self, maps: Array, batch_mask: Array | None) -> Array:
        hidden = nn.relu(ConvNorm(self.channels, 1, name="first")(maps, batch_mask))
        hidden = nn.relu(ConvNorm(self.channels, 3, self.stride, name="second")(hidden, batch_mask))
        hidden = ConvNorm(4 * self.channels, 1, name="third")(hidden, batch_mask)
        if maps.shape != hidden.shape:
            maps = ConvNorm(4 * self.channels, 1, self.stride, name="shortcut")(maps, batch_mask)
        return nn.relu(hidden + maps)


class ResNet50(ResNet):
    """A stem, sixteen blocks and a spatial mean: `32 * width` features.

    Attributes:
        width: Channels of the stem.
        input_size: Smaller images are first enlarged to this side.
    """

    width: int = 64
    input_size: int = 0

    def setup(self) -> None:
        self.stem = ConvNorm(self.width, 7, 2)
        *self.blocks, self.last_block = (
            Bottleneck(self.width << stage, 2 if stage and not number else 1)
            for stage, depth in enumerate((3, 4, 6, 3))
            for number in range(depth)
        )

    def top(self, maps: Array, batch_mask: Array | None = None) -> Array:
        return self.last_block(maps, batch_mask).mean((1, 2))
