"""Times the training step that `fsl-jax run` uses, and prints JSON."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import optax

from benchmarks.cases import INNER_RATE, STEP_CASES, StepCase, measure
from fsl_jax import runtime
from fsl_jax.augment import Augmentation
from fsl_jax.backbones import Conv4, ResNet12
from fsl_jax.data.feeders import Batch
from fsl_jax.data.sampling import Shape
from fsl_jax.evaluation.cost import count_work
from fsl_jax.learners import LEARNERS
from fsl_jax.parallel import Resources
from fsl_jax.training.objectives import episodic, split_variables
from fsl_jax.training.step import initial_state, make_step


def our_step(case: StepCase) -> tuple[Callable[[], object], float]:
    """A step, and the operations of its products if convolutions are done directly."""
    backbone = Conv4(case.width) if case.backbone == "conv4" else ResNet12(case.width, drop_rate=0)
    learner = LEARNERS[case.learner](backbone)
    if case.learner == "maml":
        learner = LEARNERS["maml"](
            backbone, inner_steps=case.inner_steps, inner_rate=INNER_RATE, transductive=True
        )
    objective = episodic(learner, Shape(case.ways, case.shots, case.queries), Augmentation())
    classes = np.arange(case.ways, dtype=np.int32)
    labels = np.concatenate([classes.repeat(case.shots), np.tile(classes, case.queries)])
    shape = (len(labels), case.size, case.size, case.channels)
    variables = jax.jit(objective.init)(jax.random.key(0), np.zeros(shape, np.float32))
    optimizer, group = optax.adam(1e-3), Batch(np.zeros(shape, np.uint8), labels)
    step, plan = make_step(objective, optimizer, variables, group, case.episodes, Resources())
    images = np.random.default_rng(0).integers(0, 256, (plan.slots, *shape), np.uint8)
    batch = jax.device_put(Batch(images, np.tile(labels, (plan.slots, 1))), plan.sharded)
    state = jax.device_put(initial_state(variables, optimizer), plan.replicated)

    def advance() -> object:
        nonlocal state
        state, _ = step(state, batch, np.uint32(0), np.int32(0), np.int32(1))
        return jax.block_until_ready(state)

    arguments = *split_variables(variables), group, jax.random.key(0), np.float32(0)
    work = count_work(jax.grad(objective.loss, has_aux=True), arguments, case.episodes)
    return advance, work.total()


def product_rate() -> float:
    """Operations a second in a large matrix product."""
    matrix, multiply = jax.numpy.ones((2048, 2048)), jax.jit(jax.numpy.matmul)
    return 2 * 2048**3 / measure(lambda: multiply(matrix, matrix).block_until_ready())["steady"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # Empty, so that the first call compiles.
        runtime.prepare(Path(cache))
        step, work = our_step(STEP_CASES[sys.argv[1]])
        times = measure(step)
        print(json.dumps(times | {"share": work / times["steady"] / product_rate()}))
