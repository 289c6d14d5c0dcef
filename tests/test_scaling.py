"""What accelerators and preemption need, as far as one CPU process can show it."""

import os
import signal
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from jax.extend.core import jaxprs_in_params

import fsl_jax
from fsl_jax import UserError, hosts, parallel
from fsl_jax.augment import Augmentation, to_float
from fsl_jax.backbones import Conv4, ResNet10, VisionTransformer
from fsl_jax.data.feeders import Batch, tensorflow
from fsl_jax.data.sampling import EpisodeSampler, Shape
from fsl_jax.evaluation.episodes import scorer
from fsl_jax.learners import LEARNERS
from fsl_jax.training import metrics, objectives
from fsl_jax.training.step import initial_state, make_step
from tests import launching, toy_data
from tests.offline import ROOT
from tests.test_run import read_metrics

KEY, SHAPE, IMAGES = jax.random.key(0), Shape(3, 2, 2), toy_data.image_set([6] * 5)


@pytest.mark.parametrize("name", ["protonet", "r2d2", "metaoptnet", "maml", "supervised"])
def test_steps_lower_for_accelerators_and_that_code_agrees_on_a_cpu(name):
    augment, optimizer = Augmentation(shift=1, flip=True), optax.sgd(0.01)
    if name == "supervised":
        objective = objectives.supervised(ResNet10(4, small_images=True), 3, 1e-3, [augment])
    else:
        options = {"inner_steps": 1} if name == "maml" else {}
        objective = objectives.episodic(LEARNERS[name](Conv4(8), **options), SHAPE, augment)
    variables = jax.jit(objective.init)(KEY, to_float(IMAGES.images[:2]))
    rows, labels = EpisodeSampler(IMAGES, SHAPE, 0, "train")(np.arange(4))
    group, resources = Batch(IMAGES.images[rows[0]], labels[0]), parallel.Resources(2, 2)
    step, plan = make_step(objective, optimizer, variables, group, 4, resources)
    arguments = (
        parallel.replicate(initial_state(variables, optimizer), plan.mesh),
        jax.device_put(Batch(IMAGES.images[rows], labels), plan.sharded),
        *(np.uint32(0), np.int32(0), np.int32(9)),
    )
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    cuda, tpu = (
        jax.export.export(step, platforms=[platform], disabled_checks=anywhere)(*arguments)
        for platform in ("cuda", "tpu")
    )
    assert all("stablehlo.convolution" in each.mlir_module() for each in (cuda, tpu))
    results = map(jax.tree.leaves, (jax.jit(tpu.call)(*arguments), step(*arguments)))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-4)


HEADS = "protonet matching r2d2 metaoptnet simpleshot laplacianshot tim pt_map stage_ridge"


@pytest.mark.parametrize("name", HEADS.split())
def test_heads_multiply_at_full_precision(name):
    def precisions(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                yield equation.params["precision"]
            for inner in jaxprs_in_params(equation.params):
                yield from precisions(inner)

    learner, images = LEARNERS[name](Conv4(8)), IMAGES.images[:12] / np.float32(255)
    variables = jax.eval_shape(lambda: learner.init(KEY, images, 3))
    inputs = jax.eval_shape(learner.encode, variables, images)
    traced = jax.make_jaxpr(scorer(learner, SHAPE))(variables, inputs, np.arange(12) % 3, KEY)
    assert set(precisions(traced.jaxpr)) == {(jax.lax.Precision.HIGHEST,) * 2}


@pytest.mark.parametrize("backbone", [Conv4(16), VisionTransformer(16, 2, 2, 4)])
def test_bfloat16_is_near_and_keeps_float32_outside(backbone):
    images = IMAGES.images / np.float32(255)
    collections = jax.jit(backbone.init)(KEY, images)
    exact, coarse = (
        jax.jit(backbone.clone(bfloat16=flag).apply)(collections, images) for flag in (False, True)
    )
    assert coarse.dtype == np.float32
    assert 1e-4 < np.linalg.norm(coarse - exact) / np.linalg.norm(exact) < 2e-2


def test_sigterm_saves_at_once_and_the_end_is_unchanged(config, command, tmp_path, monkeypatch):
    def write(self, step, extra, original=metrics.MetricsLog.write):
        if step == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(self, step, extra)

    fsl_jax.run(config, tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(metrics.MetricsLog, "write", write)
        assert command()[0] == 143 and (tmp_path / "run/checkpoints/3").exists()
    assert command()[0] == 0 and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    for name in ("weights.msgpack", "episodes.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()

    (file,) = (tmp_path / "run/tensorboard").iterdir()
    events = tensorflow().compat.v1.train.summary_iterator(str(file))
    read = [(x.step, y.simple_value) for x in events for y in x.summary.value if y.tag == "loss"]
    logged = [(line["step"], line["loss"]) for line in read_metrics(tmp_path / "whole")]
    np.testing.assert_allclose(read, logged, rtol=1e-6)


FILLS_THE_DISK = """
import os, shutil, sys
from types import SimpleNamespace
from pathlib import Path
from fsl_jax.cli import main
from fsl_jax.training.checkpoints import Checkpoints
disk, save = Path(sys.argv[1]), Checkpoints.save
def filling(self, step, tree):
    if step == 6:
        self._manager.wait_until_finished()
        room = os.statvfs(disk)
        (disk / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - 12_288))
    save(self, step, tree)
flags = ["run", f"--config={sys.argv[2]}", f"--workdir={disk}/run", "--config.resources.devices=1"]
Checkpoints.save = filling
assert main(flags) == 1
(disk / "filler").unlink()
shutil.disk_usage = lambda _: SimpleNamespace(free=2**40)  # As if it filled during the save.
assert main(flags) == 1
assert {"2", "4"} == {x for x in os.listdir(disk / "run/checkpoints") if x.isdecimal()}
Checkpoints.save = save
(disk / "filler").unlink()
assert main(flags) == 0
"""


def test_a_full_disk_loses_no_checkpoint(config, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    small = "unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size=4m none {disk} && exec "$@"', "-"
    if sys.platform != "linux" or subprocess.run([*small, "true"], capture_output=True).returncode:
        pytest.skip("this system lets no test mount a small disk")
    config.train.validation_episodes, config.eval.shots = 0, (2,)
    file = launching.write_experiment(config, tmp_path / "toy.py")
    command = *small, sys.executable, "-c", FILLS_THE_DISK, disk, file
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("error: Cannot save") == 2, done.stderr[
        -3000:
    ]
    assert "Traceback" not in done.stderr.partition("error: ")[0]


def test_the_environment_decides_how_hosts_join(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    hosts.join()
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    hosts.join()
    monkeypatch.setenv("JAX_NUM_PROCESSES", "2")
    with pytest.raises(UserError, match="Set all of"):
        hosts.join()
    monkeypatch.setenv("JAX_PROCESS_ID", "1")
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "127.0.0.1:1")
    hosts.join()
    assert [each.get("cluster_detection_method") for each in calls] == [None, "deactivate"]
