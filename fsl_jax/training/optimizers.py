"""Optimisers whose schedules stretch with the length of training."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import optax

OPTIMIZERS = ("adam", "sgd")
SCHEDULES = ("steps", "cosine")


def make_optimizer(
    steps: int,
    *,
    name: str,
    learning_rate: float,
    schedule: str,
    milestones: Sequence[float],
    factors: Sequence[float],
    momentum: float,
    nesterov: bool,
    weight_decay: float,
    clip: float,
) -> optax.GradientTransformation:
    """Clips each entry of the gradient, adds coupled weight decay, then takes a step.

    `docs/configuration.md` describes the arguments, under `train.optimizer`.
    """
    rate = make_schedule(steps, learning_rate, schedule, milestones, factors)
    return optax.chain(
        optax.clip(clip) if clip else optax.identity(),
        optax.add_decayed_weights(weight_decay),
        optax.adam(rate) if name == "adam" else optax.sgd(rate, momentum, nesterov),
    )


def make_schedule(
    steps: int, rate: float, kind: str, milestones: Sequence[float], factors: Sequence[float]
) -> optax.Schedule:
    """Cosine decay to zero, or `rate * factors[i]` once the share `milestones[i]` has passed."""
    if kind == "cosine":
        return optax.cosine_decay_schedule(rate, steps)
    boundaries = np.round(np.multiply(milestones, steps))
    return lambda step: rate * jnp.array([1.0, *factors])[(step >= boundaries).sum()]
