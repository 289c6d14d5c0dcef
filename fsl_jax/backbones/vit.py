"""The vision transformer (Dosovitskiy et al., 2021), as DINO and DINOv2 use it."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax.backbones.layers import Backbone, enlarged, product_dtype, standardise
from fsl_jax.errors import require

_EPSILON = 1e-6
_SMALL = nn.initializers.normal(0.02)


class Embedding(nn.Module):
    """The class token, and a token for each patch with its position added."""

    width: int
    patch: int
    grid: int

    @nn.compact
    def __call__(self, images: Array) -> Array:
        count, side, patch = len(images), images.shape[1] // self.patch, self.patch
        patches = images[:, : side * patch, : side * patch].reshape(count, side, patch, side, -1)
        tokens = nn.Dense(self.width, name="patches")(
            patches.swapaxes(2, 3).reshape(count, side**2, -1)
        )
        table = self.param("positions", _SMALL, (self.grid, self.grid, self.width))
        resize = bicubic_weights(self.grid, side)
        tokens += jnp.einsum("pi,qj,ijd->pqd", resize, resize, table).reshape(side**2, -1)
        class_token = self.param("class_token", _SMALL, (1, self.width))
        return jnp.concatenate([jnp.tile(class_token, (count, 1, 1)), tokens], axis=1)


class TransformerBlock(nn.Module):
    """Attention and a two-layer network, each after LayerNorm and beside a shortcut."""

    heads: int

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        count, length, width = tokens.shape
        dense = functools.partial(nn.Dense, dtype=product_dtype(self))
        hidden = dense(3 * width, name="qkv")(nn.LayerNorm(_EPSILON, name="norm1")(tokens))
        query, key, value = hidden.reshape(count, length, 3, self.heads, -1).transpose(
            2, 0, 3, 1, 4
        )
        logits = (query * query.shape[-1] ** -0.5 @ key.mT).astype(tokens.dtype)
        mixed = jax.nn.softmax(logits).astype(value.dtype) @ value
        tokens += dense(width, name="proj")(mixed.swapaxes(1, 2).reshape(tokens.shape))
        hidden = dense(4 * width, name="fc1")(nn.LayerNorm(_EPSILON, name="norm2")(tokens))
        return tokens + dense(width, name="fc2")(
            nn.gelu(hidden.astype(tokens.dtype), approximate=False)
        )


class VisionTransformer(Backbone):
    """Gives the class token: `width` features. It has no batch statistics.

    Attributes:
        width, depth, heads: Of the tokens, the blocks and the attention.
        patch: The side of a patch. Pixels past the last whole one are left out.
        grid: Positions along a side of the learnt table, which is resized to suit the image.
        input_size: Smaller images are first enlarged to this side.
    """

    width: int = 384
    depth: int = 12
    heads: int = 6
    patch: int = 16
    grid: int = 14
    input_size: int = 0
    splits_images = True

    def __post_init__(self) -> None:
        require(not self.width % self.heads, "backbone.vit.heads must divide its width.")
        super().__post_init__()

    @property
    def smallest_image(self) -> int:  # type: ignore[override]
        return 1 if self.input_size else self.patch

    def setup(self) -> None:
        self.embedding = Embedding(self.width, self.patch, self.grid)
        *self.blocks, self.last_block = (
            *(TransformerBlock(self.heads) for _ in range(self.depth - 1)),
            LastBlock(self.heads),
        )

    def trunk(self, images: Array, batch_mask: Array | None = None) -> Array:
        """Tokens [n, 1 + patches, width], the class token first."""
        tokens = self.embedding(standardise(enlarged(images, self.input_size)))
        for block in self.blocks:
            tokens = block(tokens)
        return tokens

    def top(self, maps: Array, batch_mask: Array | None = None) -> Array:
        return self.last_block(maps)[:, 0]

    def both_maps(self, images: Array, batch_mask: Array | None = None) -> tuple[Array, Array]:
        tokens = self.trunk(images)
        side = round((tokens.shape[1] - 1) ** 0.5)
        shape = len(tokens), side, side, self.width
        return tokens[:, 1:].reshape(shape), self.last_block(tokens)[:, 1:].reshape(shape)


class LastBlock(nn.Module):
    """A block and the final LayerNorm, which are tuned together."""

    heads: int

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        return nn.LayerNorm(_EPSILON, name="norm")(
            TransformerBlock(self.heads, name="block")(tokens)
        )


def bicubic_weights(before: int, after: int) -> np.ndarray:
    """[after, before]: PyTorch's `interpolate`, whose cubic is not that of Pillow and JAX."""
    centres = (np.arange(after)[:, None] + 0.5) * before / after - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    x = np.abs(taps - centres)
    cubic = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    sources = np.eye(before)[taps.clip(0, before - 1).astype(int)]
    return (cubic[..., None] * sources).sum(1).astype(np.float32)
