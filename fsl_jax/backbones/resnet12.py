"""ResNet-12 (Oreshkin et al., 2018), as widened by Lee et al. (2019, MetaOptNet)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fsl_jax.backbones.dropblock import drop_blocks
from fsl_jax.backbones.layers import TRAINING, Backbone, ConvNorm, standardise
from fsl_jax.backbones.pooling import max_pool_2x2

_SLOPE = 0.1


class PooledBlock(nn.Module):
    """Three 3x3 convolutions beside a 1x1 shortcut, then 2x2 max-pooling."""

    channels: int

    @nn.compact
    def __call__(self, maps: Array, batch_mask: Array | None) -> Array:
        hidden = maps
        for name in ("first", "second"):
            hidden = nn.leaky_relu(ConvNorm(self.channels, name=name)(hidden, batch_mask), _SLOPE)
        residual = ConvNorm(self.channels, name="third")(hidden, batch_mask)
        shortcut = ConvNorm(self.channels, 1, name="shortcut")(maps, batch_mask)
        return nn.leaky_relu(max_pool_2x2(residual + shortcut), _SLOPE)


class ResNet12(Backbone):
    """Four residual blocks, flattened: 2,560 features at 32 pixels and 16,000 at 84.

    In training, the first two blocks end in dropout and the last two in DropBlock.

    Attributes:
        width: Channels of the first block; the others have 2.5, 5 and 10 times as many.
        pooled: End with a spatial mean, `10 * width` features, as later work does.
        drop_rate: Of dropout, and of DropBlock once it has risen from 0.
        drop_size: The side of DropBlock's squares.
        drop_ramp: The share of training over which its rate rises. MetaOptNet's 40,000 forward
            passes are a third of its 60,000 steps.
    """

    width: int = 64
    pooled: bool = False
    drop_rate: float = 0.1
    drop_size: int = 5
    drop_ramp: float = 1 / 3
    splits_images = True
    smallest_image = 16

    def setup(self) -> None:
        self.blocks = [PooledBlock(int(self.width * factor)) for factor in (1, 2.5, 5)]
        self.last_block = PooledBlock(10 * self.width)

    def trunk(self, images: Array, batch_mask: Array | None = None) -> Array:
        maps = standardise(images)
        for number, block in enumerate(self.blocks):
            maps = self._drop(block(maps, batch_mask), batch_mask, in_blocks=number == 2)
        return maps

    def top(self, maps: Array, batch_mask: Array | None = None) -> Array:
        maps = self._drop(self.last_block(maps, batch_mask), batch_mask, in_blocks=True)
        return maps.mean((1, 2)) if self.pooled else maps.reshape(len(maps), -1)

    def _drop(self, maps: Array, batch_mask: Array | None, in_blocks: bool) -> Array:
        if batch_mask is None or not (self.drop_rate and self.has_rng("dropout")):
            return maps
        rate, size = jnp.asarray(self.drop_rate), self.drop_size if in_blocks else 1
        if in_blocks and self.drop_ramp:
            assert self.scope is not None
            progress = self.scope.root.get_variable(TRAINING, "progress")
            rate *= jnp.minimum(progress / self.drop_ramp, 1)
        return drop_blocks(maps, batch_mask, self.make_rng("dropout"), rate, size)
