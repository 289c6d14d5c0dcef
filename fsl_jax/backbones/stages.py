"""Pooled outputs of several depths of any backbone. Early ones carry colour and texture, which a
distant domain often needs more than the last one's objects.
"""

import itertools
import re
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fsl_jax.backbones.ensemble import map_members, members_of, split_members

_BLOCK = re.compile(r"blocks_(\d+)|last_block")
_DEPTHS = 4

Tree = Any


class Embedded(NamedTuple):
    """All that frozen heads take from a backbone.

    Attributes:
        features: Its own output, [n, d].
        stages: For each member of an ensemble, the pooled output of each stage, [n, d_stage].
    """

    features: Array
    stages: tuple[tuple[Array, ...], ...]


def embed(backbone: nn.Module, collections: Tree, images: Array) -> Embedded:
    """A module without submodules named `blocks` and `last_block` has one stage: its output."""

    def embed_member(member: nn.Module, collections: Tree) -> tuple[Array, tuple[Array, ...]]:
        features, captured = member.apply(
            collections, images, None, capture_intermediates=_is_block, mutable=True
        )
        blocks = captured.get("intermediates", {})
        names = sorted(filter(_BLOCK.fullmatch, blocks), key=_depth)
        outputs = [blocks[name].get("__call__", [None])[0] for name in names]
        outputs = _stage_ends([x for x in outputs if isinstance(x, Array) and 2 <= x.ndim <= 4])
        return features, tuple(map(_pooled, outputs)) or (features,)

    members = members_of(backbone)
    results = map_members(embed_member, members, split_members(backbone, collections))
    features, stages = zip(*results, strict=True)
    return Embedded(jnp.concatenate(features, -1), stages)


def _is_block(module: nn.Module, method: str) -> bool:
    return method == "__call__" and bool(_BLOCK.fullmatch(module.name or ""))


def _depth(name: str) -> float:
    return float(name.removeprefix("blocks_") if name != "last_block" else "inf")


def _stage_ends(outputs: list[Array]) -> list[Array]:
    """The last output of each shape or, where all have one shape, a few evenly spaced."""
    ends = [[*same][-1] for _, same in itertools.groupby(outputs, jnp.shape)]
    return outputs[:: -max(len(outputs) // _DEPTHS, 1)][::-1] if len(ends) == 1 else ends


def _pooled(output: Array) -> Array:
    """Each channel's mean and deviation over the image, after a transformer's class token."""
    if output.ndim == 2:
        return output
    if output.ndim == 3:
        return jnp.concatenate([output[:, 0], output[:, 1:].mean(1), output[:, 1:].std(1)], -1)
    maps = nn.relu(output)
    return jnp.concatenate([maps.mean((1, 2)), maps.std((1, 2))], -1)
