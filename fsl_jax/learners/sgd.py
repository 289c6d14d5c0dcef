"""PyTorch's SGD with dampening, which Optax lacks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax


class DampenedState(NamedTuple):
    velocity: optax.Updates
    started: jax.Array


def dampened_sgd(
    rate: float, momentum: float, dampening: float, weight_decay: float
) -> optax.GradientTransformation:
    """v <- momentum * v + (1 - dampening) * g, except that the first step sets v = g."""

    def init(params: optax.Params) -> DampenedState:
        return DampenedState(jax.tree.map(jnp.zeros_like, params), jnp.array(False))

    def update(
        gradient: optax.Updates, state: DampenedState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, DampenedState]:
        share = jnp.where(state.started, 1 - dampening, 1)
        velocity = jax.tree.map(lambda v, g: momentum * v + share * g, state.velocity, gradient)
        return velocity, DampenedState(velocity, jnp.array(True))

    return optax.chain(
        optax.add_decayed_weights(weight_decay),
        optax.GradientTransformation(init, update),
        optax.scale(-rate),
    )
