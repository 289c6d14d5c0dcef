"""Split attention (Zhang et al., 2020, "ResNeSt: Split-Attention Networks")."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fsl_jax.backbones.layers import ConvNorm


class SplitAttention(nn.Module):
    """`radix` convolutions of the input, mixed channel by channel with weights that it chooses.

    Each of the `groups` of channels chooses for itself.
    """

    channels: int
    stride: int
    radix: int
    groups: int

    @nn.compact
    def __call__(self, maps: Array, batch_mask: Array | None) -> Array:
        def grouped(
            inputs: Array, groups: int, outputs: int, size: int, stride: int = 1
        ) -> list[Array]:
            parts = jnp.split(inputs, groups, axis=-1)
            return [nn.relu(ConvNorm(outputs, size, stride)(part, batch_mask)) for part in parts]

        radix, groups, share = self.radix, self.groups, self.channels // self.groups
        outputs = grouped(maps, radix * groups, share, 3, self.stride)
        splits = [jnp.concatenate(outputs[i * groups :][:groups], -1) for i in range(radix)]
        summary = sum(split.mean((1, 2), keepdims=True) for split in splits)
        hidden = grouped(
            jnp.asarray(summary), groups, max(maps.shape[-1] * radix // 4, 32) // groups, 1
        )
        logits = jnp.concatenate(
            [nn.Dense(radix * share)(each).reshape(-1, 1, 1, radix, share) for each in hidden], -1
        )
        weights = nn.softmax(logits, axis=3) if radix > 1 else nn.sigmoid(logits)
        return jnp.asarray(sum(split * weights[:, :, :, i] for i, split in enumerate(splits)))
