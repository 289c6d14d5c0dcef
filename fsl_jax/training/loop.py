"""The one training loop: steps, logging, validation, checkpoints and resuming."""

import dataclasses
import math
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fsl_jax import hosts, parallel
from fsl_jax.data.feeders import Batch, make_feeder
from fsl_jax.data.image_set import Pixels
from fsl_jax.data.sampling import Draw
from fsl_jax.errors import Terminated, UserError
from fsl_jax.learners.base import Variables
from fsl_jax.progress import progress_bar
from fsl_jax.training.checkpoints import open_checkpoints
from fsl_jax.training.metrics import MetricsLog, step_log
from fsl_jax.training.objectives import Metrics, Objective
from fsl_jax.training.step import TrainState, initial_state, make_step

_ASK_HOSTS_EVERY = 10  # Steps. Asking whether one must stop makes all wait.


@dataclasses.dataclass(frozen=True)
class Job:
    """What to train, on what, and for how long.

    Attributes:
        objective: The loss of one group.
        optimizer: The update rule.
        images: uint8 [n, size, size, channels].
        sample: Maps group numbers to their draws. Step `i` takes groups `i * groups` onwards.
        groups: Episodes, or flat batches, in a step.
        steps: The length of training.
        seed: Of augmentation and of the learner's own random choices.
        validate: Gives the accuracy by which variables are selected. With None, the last are.
        probe: Gives more to record whenever validation is due, in `probes.jsonl`.
        validate_every, checkpoint_every, log_every: In steps. Each also follows the last step.
    """

    objective: Objective
    optimizer: optax.GradientTransformation
    images: Pixels
    sample: Callable[[np.ndarray], Draw]
    groups: int
    steps: int
    seed: int
    validate: Callable[[Variables], float] | None
    probe: Callable[[Variables], dict[str, list[float]]] | None
    validate_every: int
    checkpoint_every: int
    log_every: int


class Selection(NamedTuple):
    """The best variables so far, their step, and their validation accuracy (-1 if none)."""

    variables: Variables
    step: np.ndarray
    accuracy: np.ndarray


def train(
    job: Job, variables: Variables, workdir: Path, resources: parallel.Resources
) -> Selection:
    """Trains from `variables`, or `workdir`'s newest checkpoint. SIGTERM saves and exits."""
    rows, labels = job.sample(np.zeros(1, np.int64))
    group = Batch(jnp.asarray(job.images[rows[0]]), labels[0])
    step_once, plan = make_step(
        job.objective, job.optimizer, variables, group, job.groups, resources
    )
    feed = make_feeder(job.images, plan.sharded, resources)

    def run_from(state: TrainState, done: int) -> Iterator[tuple[int, TrainState, Metrics]]:
        numbers = (
            plan.numbers(i * job.groups, (i + 1) * job.groups) for i in range(done, job.steps)
        )
        for step, batch in enumerate(feed(map(job.sample, numbers)), done):
            state, metrics = step_once(
                state, batch, np.uint32(job.seed), np.int32(step), np.int32(job.steps)
            )
            yield step + 1, state, metrics

    told_to_stop = threading.Event()
    with (
        hosts.on_sigterm(told_to_stop.set),
        open_checkpoints(workdir / "checkpoints") as checkpoints,
    ):
        start = initial_state(variables, job.optimizer), _selection(variables, 0, -1)
        done, (resumed, best) = checkpoints.restore(start)
        resumed = parallel.replicate(resumed, plan.mesh)
        log, saved, shown = MetricsLog(workdir / "metrics.jsonl", done), done, {}
        probes = step_log(workdir / "probes.jsonl", done) if job.probe else None
        with progress_bar("Training", job.steps, "step", done, keep=True) as bar:
            for step, state, metrics in parallel.one_ahead(run_from(resumed, done)):
                values = {name: float(value) for name, value in jax.device_get(metrics).items()}
                _require_finite(values, step, saved)
                log.add(values)
                is_last = step == job.steps
                validates = is_last or step % job.validate_every == 0
                asks = not hosts.are_several() or step % _ASK_HOSTS_EVERY == 0
                stops = asks and hosts.on_any(told_to_stop.is_set())
                saves = is_last or stops or step % job.checkpoint_every == 0
                if validates or saves or step % job.log_every == 0:
                    extra = {}
                    if job.validate and validates:
                        shown["validation"] = accuracy = job.validate(state.variables)
                        extra["validation_accuracy"] = accuracy
                        if np.float32(accuracy) >= best.accuracy:
                            best = _selection(state.variables, step, accuracy)
                    if probes and job.probe and validates:
                        probes.append({"step": step, **job.probe(state.variables)})
                    shown["loss"] = log.write(step, extra)["loss"]
                    bar.set_postfix(shown, refresh=False)
                if saves:
                    if not job.validate:
                        best = _selection(state.variables, step, -1)
                    checkpoints.save(step, (state, best))
                    saved = step
                bar.update()
                if stops:
                    raise Terminated(together=True)
    if hosts.on_any(told_to_stop.is_set()):
        raise Terminated(together=True)
    return jax.device_get(best)


def _selection(variables: Variables, step: int, accuracy: float) -> Selection:
    return Selection(variables, np.array(step, np.int32), np.array(accuracy, np.float32))


def _require_finite(metrics: dict[str, float], step: int, saved: int) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            kept = f"The checkpoint of step {saved} is kept." if saved else "Nothing was saved."
            raise UserError(
                f"The {name.replace('_', ' ')} is not finite ({value}) at step {step}. {kept} "
                "Lower train.optimizer.learning_rate, or the learner's own rate, and train again."
            )
