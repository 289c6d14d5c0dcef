"""Several backbones as one, and the means to treat them one by one.

The functions here take any backbone: one that is no `Ensemble` is its own only member.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from fsl_jax.errors import require

Tree = Any


class Ensemble(nn.Module):
    """Gives its members' features side by side, so that any learner can use it."""

    members: tuple[nn.Module, ...]

    @property
    def splits_images(self) -> bool:
        return all(getattr(member, "splits_images", False) for member in self.members)

    def __call__(self, images: Array, batch_mask: Array | None = None) -> Array:
        return jnp.concatenate([member(images, batch_mask) for member in self.members], -1)

    def maps(self, images: Array, batch_mask: Array | None = None) -> Array:
        maps = [member.maps(images, batch_mask) for member in self.members]
        require(
            len({each.shape[:3] for each in maps}) == 1,
            "The members' last maps differ in size, and this learner needs them. Choose another.",
        )
        return jnp.concatenate(maps, -1)


def members_of(backbone: nn.Module) -> tuple[nn.Module, ...]:
    return backbone.members if isinstance(backbone, Ensemble) else (backbone,)


def split_members(backbone: nn.Module, collections: Tree) -> list[Tree]:
    """Each member's Linen collections."""
    if not isinstance(backbone, Ensemble):
        return [collections]
    names = (f"members_{i}" for i in range(len(backbone.members)))
    return [{kind: tree[n] for kind, tree in collections.items() if n in tree} for n in names]


def join_members(backbone: nn.Module, members: Sequence[Tree]) -> Tree:
    """The reverse of `split_members`."""
    return side_by_side(members) if isinstance(backbone, Ensemble) else members[0]


def side_by_side(members: Sequence[Tree]) -> Tree:
    """The collections of an `Ensemble`, from those of its members."""
    joined: Tree = {}
    for i, collections in enumerate(members):
        for kind, tree in collections.items():
            joined.setdefault(kind, {})[f"members_{i}"] = tree
    return joined


def member_keys(key: Array, count: int) -> list[Array]:
    return list(jax.random.split(key, count)) if count > 1 else [key]


def map_members(
    function: Callable[..., Tree], members: Sequence[nn.Module], *arguments: Sequence[Tree]
) -> list[Tree]:
    """Like `map`, but members of equal structure share one loop, which is compiled once."""
    results = {}
    for kind in dict.fromkeys(members):
        numbers = [i for i, member in enumerate(members) if member == kind]
        given = [[argument[i] for argument in arguments] for i in numbers]
        if len(numbers) == 1:
            results[numbers[0]] = function(kind, *given[0])
            continue
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *given)
        mapped = lax.map(lambda each, kind=kind: function(kind, *each), stacked)
        for place, number in enumerate(numbers):
            results[number] = jax.tree.map(operator.itemgetter(place), mapped)
    return [results[i] for i in range(len(members))]
