"""One compiled training step on the device mesh."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from fsl_jax import parallel
from fsl_jax.data.feeders import Batch
from fsl_jax.keys import purpose_key
from fsl_jax.learners.base import Tree, Variables
from fsl_jax.training.objectives import Metrics, Objective, join_variables, split_variables


class TrainState(NamedTuple):
    variables: Variables
    optimizer: optax.OptState


Step = Callable[[TrainState, Batch, np.uint32, np.int32, np.int32], tuple[TrainState, Metrics]]


def initial_state(variables: Variables, optimizer: optax.GradientTransformation) -> TrainState:
    params, statistics = split_variables(variables)
    return TrainState(join_variables(params, statistics), jax.jit(optimizer.init)(params))


def make_step(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    variables: Variables,
    group: Batch,
    groups: int,
    resources: parallel.Resources,
) -> tuple[Step, parallel.Plan]:
    """The function `(state, batch, seed, step number, steps) -> (state, metrics)`, and its plan.

    Args:
        objective: The loss of one group. A step descends its mean over the groups.
        optimizer: The update rule.
        variables: Only their shapes are read.
        group: One group; only its shapes are read.
        groups: Groups in a step. The batch has `plan.slots` of them, padding included.
        resources: Limits on devices and memory.
    """

    def group_bytes() -> int:
        key = jax.eval_shape(jax.random.key, 0)
        arguments = *split_variables(variables), group, key, np.float32(0)
        return parallel.working_bytes(jax.grad(objective.loss, has_aux=True), *arguments)

    images = group.labels.shape[-1] if objective.splits_images else 0
    plan = parallel.make_plan(groups, group_bytes, resources, images)

    def group_loss(shared: Tree, numbered: tuple[Batch, Array]) -> Tree:
        (params, (statistics, key, progress)), (batch, number) = shared, numbered
        return objective.loss(params, statistics, batch, jax.random.fold_in(key, number), progress)

    def step(
        state: TrainState, batch: Batch, seed: Array, number: Array, steps: Array
    ) -> tuple[TrainState, Metrics]:
        params, statistics = split_variables(state.variables)
        key = jax.random.fold_in(purpose_key(seed, "training"), number)
        shared = statistics, key, number / steps
        (value, (changed, metrics)), gradient = parallel.mean_gradient(
            plan, group_loss, params, shared, (batch, jnp.arange(plan.slots))
        )
        updates, optimizer_state = optimizer.update(gradient, state.optimizer, params)
        variables = join_variables(optax.apply_updates(params, updates), statistics | changed)
        metrics = {"loss": value, **metrics, "gradient_norm": optax.tree.norm(gradient)}
        return TrainState(variables, optimizer_state), metrics

    return jax.jit(step, out_shardings=plan.replicated), plan
