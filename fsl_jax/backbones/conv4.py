"""Conv-4 (Vinyals et al., 2016, "Matching Networks for One Shot Learning")."""

import flax.linen as nn
from jax import Array

from fsl_jax.backbones.layers import Backbone, ConvNorm, standardise


class Conv4(Backbone):
    """Four blocks of a 3x3 convolution, BatchNorm, ReLU and 2x2 max-pooling, then flattened.

    Attributes:
        width: Channels of every block. At 64, there are 64, 256 and 1,600 features at 28, 32
            and 84 pixels.
        strided: Downsample with stride 2 and end with a spatial mean, as MAML does on Omniglot.
    """

    width: int = 64
    strided: bool = False
    splits_images = True
    smallest_image = 16

    def setup(self) -> None:
        stride, pool = (2, False) if self.strided else (1, True)
        self.blocks = [ConvNorm(self.width, stride=stride, pool=pool) for _ in range(3)]
        self.last_block = ConvNorm(self.width, stride=stride, pool=pool)

    def trunk(self, images: Array, batch_mask: Array | None = None) -> Array:
        maps = standardise(images)
        for block in self.blocks:
            maps = nn.relu(block(maps, batch_mask))
        return maps

    def top(self, maps: Array, batch_mask: Array | None = None) -> Array:
        maps = nn.relu(self.last_block(maps, batch_mask))
        return maps.mean((1, 2)) if self.strided else maps.reshape(len(maps), -1)
