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
from fsl_jax.backbones import Conv4
from fsl_jax.data.feeders import Batch
from fsl_jax.data.sampling import Shape
from fsl_jax.learners.maml import maml
from fsl_jax.learners.protonet import protonet
from fsl_jax.parallel import Resources
from fsl_jax.training.objectives import episodic
from fsl_jax.training.step import initial_state, make_step


def our_step(case: StepCase) -> Callable[[], object]:
    backbone = Conv4(case.width)
    learner = protonet(backbone)
    if case.learner == "maml":
        learner = maml(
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

    return advance


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # Empty, so that the first call compiles.
        runtime.prepare(Path(cache))
        print(json.dumps(measure(our_step(STEP_CASES[sys.argv[1]]))))
