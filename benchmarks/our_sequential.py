"""Times an online learner and prints JSON. Arguments: its name, and an `.npz` with a stream."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import fsl_jax
from benchmarks.cases import measure
from fsl_jax import runtime
from fsl_jax.parallel import one_blas_thread
from fsl_jax.sequential.catalog import ONLINE_LEARNERS
from fsl_jax.sequential.online import answers

if __name__ == "__main__":
    name, stream = sys.argv[1], dict(np.load(sys.argv[2]))
    learner = ONLINE_LEARNERS[name](**fsl_jax.load_config("online_mnist_pca50").learner[name])

    def mistakes() -> int:
        said = answers(learner, stream["features"], stream["labels"], 50, 10)
        return int((np.asarray(said) != stream["labels"][50:]).sum())

    with (
        tempfile.TemporaryDirectory() as cache,
        one_blas_thread(),
    ):  # Empty, so that the first call compiles.
        runtime.prepare(Path(cache))
        print(json.dumps(measure(mistakes) | {"mistakes": mistakes()}))
