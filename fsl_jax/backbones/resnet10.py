"""ResNet-10 and ResNet-18 (He et al., 2016), as in the CD-FSL benchmark (Guo et al., 2020)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.backbones.layers import CONSTANTS, Backbone, ConvNorm, enlarged, standardise
from fsl_jax.backbones.pooling import max_pool_3x3
from fsl_jax.backbones.split_attention import SplitAttention
from fsl_jax.errors import require


class ResidualBlock(nn.Module):
    """Two or three 3x3 convolutions beside a shortcut, projected where the shape changes."""

    channels: int
    stride: int
    convolutions: int = 2
    radix: int = 0
    groups: int = 1

    @nn.compact
    def __call__(self, maps: Array, batch_mask: Array | None) -> Array:
        if self.radix:
            first = SplitAttention(
                self.channels, self.stride, self.radix, self.groups, name="first"
            )
            hidden = first(maps, batch_mask)
        else:
            hidden = ConvNorm(self.channels, stride=self.stride, name="first")(maps, batch_mask)
        for name in ("second", "third")[: self.convolutions - 1]:
            hidden = ConvNorm(self.channels, name=name)(nn.relu(hidden), batch_mask)
        if self.stride != 1 or maps.shape[-1] != self.channels:
            maps = ConvNorm(self.channels, 1, self.stride, name="shortcut")(maps, batch_mask)
        return nn.relu(hidden + maps)


class ResNet(Backbone):
    """Subclasses have an `input_size`, and set up a `stem`, `blocks` and a `last_block`."""

    splits_images = True

    def trunk(self, images: Array, batch_mask: Array | None = None) -> Array:
        images = standardise(enlarged(images, self.input_size))
        maps = max_pool_3x3(nn.relu(self.stem(images, batch_mask)))
        for block in self.blocks:
            maps = block(maps, batch_mask)
        return maps


class ResNet10(ResNet):
    """A stem, four stages of residual blocks and a spatial mean: `8 * width` features.

    Attributes:
        width: Channels of the first stage; each later one doubles them.
        small_images: Start with a 3x3 convolution of stride 1, not 7x7 of stride 2, which would
            leave the last block a single pixel of a 32-pixel image.
        depth: Blocks in a stage.
        convolutions: In a block, 2 or 3.
        radix: Above 0, each block starts with split attention over so many splits.
        groups: Split attention's cardinality.
        projected: End with the fixed random projection of Liu et al. (2020), which drops one
            feature.
        input_size: Smaller images are first enlarged to this side.
    """

    width: int = 64
    small_images: bool = False
    depth: int = 1
    convolutions: int = 2
    radix: int = 0
    groups: int = 1
    projected: bool = False
    input_size: int = 0

    def __post_init__(self) -> None:
        require(
            not self.radix or not self.width % (self.radix * self.groups),
            f"Split attention needs a width that radix × groups ({self.radix * self.groups}) "
            f"divides, and {self.width} is not one.",
        )
        super().__post_init__()

    def setup(self) -> None:
        self.stem = ConvNorm(self.width, 3, 1) if self.small_images else ConvNorm(self.width, 7, 2)
        options = self.convolutions, self.radix, self.groups
        *self.blocks, self.last_block = (
            ResidualBlock(self.width << stage, 2 if stage and not number else 1, *options)
            for stage in range(4)
            for number in range(self.depth)
        )
        if self.projected:
            self.projection = self.variable(
                CONSTANTS,
                "projection",
                lambda: random_projection(self.make_rng("params"), 8 * self.width),
            )

    def top(self, maps: Array, batch_mask: Array | None = None) -> Array:
        features = self.last_block(maps, batch_mask).mean((1, 2))
        return features @ self.projection.value if self.projected else features


class ResNet18(ResNet10):
    """Two blocks in a stage. Attributes as in `ResNet10`."""

    depth: int = 2


def random_projection(key: Array, features: int) -> Array:
    """[features, features - 1]: the eigenvectors of AAᵀ, for a uniform A, less the weakest."""
    return jnp.linalg.svd(jax.random.uniform(key, (features, features)))[0][:, :-1]
