"""A learner for each member of an ensemble, with their scores summed."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.backbones.ensemble import map_members, member_keys, members_of, split_members
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Support,
    Tree,
    Variables,
    initialiser,
    keep_images,
)


def ensemble(backbone: nn.Module, make_member: Callable[[nn.Module], Learner]) -> Learner:
    """Runs `make_member(member)` on each member of `backbone`, which may be a lone one.

    Those learners have no trained head, and their `predict` need not normalise its log-scores.
    """
    members = members_of(backbone)
    learners = {member: make_member(member) for member in members}
    first = learners[members[0]]
    shares_inputs = first.encode is keep_images or len(members) == 1

    def over_members(name: str, variables: Variables, sets: Tree, *arguments: list[Tree]) -> Tree:
        """Calls `name` with each member's variables, its part of `sets`, and its arguments."""

        def call(member: nn.Module, collections: Tree, own_sets: Tree, *own: Tree) -> Tree:
            given = {"backbone": collections, "head": {}}
            chosen = sets if shares_inputs else own_sets
            if name == "adapt":
                return learners[member].adapt(given, chosen[0], own[0], chosen[1])
            return learners[member].predict(given, own[0], chosen, own[1])

        parts = [None if shares_inputs else _part(sets, i) for i in range(len(members))]
        collections = split_members(backbone, variables["backbone"])
        return map_members(call, members, collections, parts, *arguments)

    def encode(variables: Variables, images: Array) -> list[Tree]:
        def encode_member(member: nn.Module, collections: Tree) -> Tree:
            return learners[member].encode({"backbone": collections, "head": {}}, images)

        return map_members(encode_member, members, split_members(backbone, variables["backbone"]))

    def adapt(
        variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> list[Tree]:
        return over_members(
            "adapt", variables, (support, unlabeled), member_keys(key, len(members))
        )

    def predict(variables: Variables, adapted: list[Tree], queries: Queries, key: Array) -> Array:
        scores = over_members(
            "predict", variables, queries, adapted, member_keys(key, len(members))
        )
        return jax.nn.log_softmax(jax.nn.logsumexp(jnp.stack(scores), axis=0))

    return first._replace(
        init=initialiser(backbone),
        encode=first.encode if shares_inputs else encode,
        adapt=adapt,
        predict=predict,
    )


def _part(sets: Tree, number: int) -> Tree:
    """Sets whose inputs are one member's, from sets whose inputs list all the members'."""
    return jax.tree.map(
        lambda x: x[number] if isinstance(x, list) else x, sets, is_leaf=lambda x: type(x) is list
    )
