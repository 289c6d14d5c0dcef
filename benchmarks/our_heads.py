"""Times a head on a table of features, as `fsl-jax run` scores it, and prints JSON.

Arguments: a case, and a file from `write_episodes`.
"""

import json
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from benchmarks.cases import HEAD_CASES, measure
from fsl_jax import runtime
from fsl_jax.backbones import Conv4
from fsl_jax.data.image_set import ImageSet
from fsl_jax.data.sampling import Draw, Episodes, EpisodeSampler, Shape
from fsl_jax.evaluation.episodes import scoring_task
from fsl_jax.evaluation.mapping import table_runner
from fsl_jax.learners import LEARNERS
from fsl_jax.learners.base import Learner
from fsl_jax.parallel import Resources, batch_plan


def write_episodes(file: Path, shots: int, episodes: int, features: int = 640) -> None:
    """Generated features of 20 classes of 600, of length 1 and not negative, and 5-way episodes."""
    random = np.random.default_rng(0)
    table = np.maximum(
        0.25 * random.normal(size=(20, 1, features)) + random.normal(size=(20, 600, features)), 0
    )
    table = table.reshape(-1, features).astype(np.float32)
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    images = ImageSet("", "test", table, {str(i): [""] * 600 for i in range(20)}, "")
    shape, draw = EpisodeSampler(images, Shape(5, shots, 15), 0, "test").first(episodes)
    np.savez(file, table=table, shape=shape, **draw._asdict())


def read_episodes(file: Path) -> tuple[np.ndarray, Episodes]:
    stored = np.load(file)
    draw = Draw(stored["indices"], stored["labels"])
    return stored["table"], Episodes(Shape(*stored["shape"].tolist()), draw)


def learner_of(name: str) -> Learner:
    return LEARNERS[HEAD_CASES[name].ours](Conv4(), **HEAD_CASES[name].our_options)


def time_head(name: str, file: Path) -> dict[str, float]:
    table, episodes = read_episodes(file)
    task, variables = scoring_task(learner_of(name), episodes), {"head": {}}
    rows, numbers = np.arange(len(table)), np.arange(len(task.indices))
    like = jax.ShapeDtypeStruct(table.shape[1:], table.dtype)
    run = table_runner(task, variables, like, len(numbers), 0, Resources())
    # The peer's table is on its device already, too.
    table = jax.device_put(table, batch_plan(1, Resources()).replicated)
    return measure(lambda: list(run(variables, table, rows, numbers)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # Empty, so that the first call compiles.
        runtime.prepare(Path(cache))
        print(json.dumps(time_head(sys.argv[1], Path(sys.argv[2]))))
