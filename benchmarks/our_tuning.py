"""Times fine-tuning as `fsl-jax run` scores it, and prints JSON with the seconds of a step.

Every episode has images of its own, so its time includes one pass through any frozen part.
"""

import json
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from benchmarks.cases import STEPS_AN_EPOCH, TUNING_CASES, TuningCase, measure
from fsl_jax import runtime
from fsl_jax.backbones import ResNet10
from fsl_jax.data.sampling import Draw, Episodes, Shape
from fsl_jax.evaluation.episodes import Evaluator
from fsl_jax.learners.finetune import finetune
from fsl_jax.parallel import Resources


def time_tuning(case: TuningCase) -> dict[str, float]:
    learner = finetune(ResNet10(), tune=case.tune, epochs=case.epochs)
    count = jax.device_count() * (1 if jax.default_backend() == "cpu" else 16)
    labels = np.tile(np.r_[np.arange(5).repeat(5), np.arange(5)], (count, 1))
    rows = np.arange(labels.size).reshape(labels.shape)
    images = np.random.default_rng(0).integers(0, 256, (rows.size, case.size, case.size, 3), "u1")
    variables = jax.jit(learner.init, static_argnums=2)(jax.random.key(0), images[:2] / 255, 5)
    episodes = Episodes(Shape(5, 5, 1), Draw(rows.astype("i4"), labels.astype("i4")))
    evaluate = Evaluator(learner, variables, images, [episodes], 0, Resources())
    times, steps = measure(lambda: evaluate(variables)), count * case.epochs * STEPS_AN_EPOCH
    return {"steady": times["steady"] / steps, "compile": times["first"] - times["steady"]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # Empty, so that the first call compiles.
        runtime.prepare(Path(cache))
        print(json.dumps(time_tuning(TUNING_CASES[sys.argv[1]])))
