"""Real processes on loopback, with real collectives. `make trials` runs the slower ones too."""

import json
import os
import signal

import jax
import numpy as np
import pytest

from fsl_jax.protocols.weights import load_weights
from tests.launching import finish, launch, wait_for, write_experiment

slow = pytest.mark.skipif("FSL_JAX_TRIALS" not in os.environ, reason="run by `make trials`")


def assert_agree(workdir, reference):
    (row,), (expected,) = (
        json.loads((each / "results.json").read_text())["results"] for each in (workdir, reference)
    )
    assert row["fingerprint"] == expected["fingerprint"]
    assert row["loss"] == pytest.approx(expected["loss"], rel=2e-3)
    weights = (jax.tree.leaves(load_weights(each).variables) for each in (workdir, reference))
    for actual, desired in zip(*weights, strict=True):
        np.testing.assert_allclose(actual, desired, atol=2e-4)


@pytest.fixture
def config(config):
    config.train.optimizer.update(name="sgd", learning_rate=1e-3)  # Adam would magnify rounding.
    config.train.episodes_per_step = 3
    config.eval.update(shots=(2,), episodes=11)
    return config


@slow
@pytest.mark.parametrize("learner", ["protonet", "mined", "one large episode", "maml", "finetune"])
def test_devices_and_hosts_agree(learner, config, cdfsl_data, tmp_path):
    if learner == "mined":
        config.train.update(mining="adversarial", candidates=2, probe_episodes=3)
        config.resources.feeder = "stream"
    elif learner == "one large episode":  # Its images are shared, and so is BatchNorm.
        config.train.update(episodes_per_step=1, ways=12, shots=3, queries=7, validation_ways=3)
    else:
        config.learner.name = learner
    config.learner.maml.update(inner_steps=2, inner_rate=0.01)
    config.learner.finetune.update(epochs=1, learning_rate=1e-3)
    if learner == "finetune":
        config.protocol, config.eval.datasets, config.train.batch_size = "cdfsl", ("eurosat",), 64
    file, data = write_experiment(config, tmp_path / "toy.py"), f"--data_dir={cdfsl_data}"
    for name, hosts, devices in (("one", 1, 1), ("eight", 1, 8), ("hosts", 2, 2)):
        finish(launch(file, tmp_path / name, data, hosts=hosts, devices=devices))
        assert_agree(tmp_path / name, tmp_path / "one")
    finish(launch(file, tmp_path / "hosts", data, hosts=2, devices=2))
    assert sorted(os.listdir(tmp_path / "hosts/evals")) == ["001", "002"]


def test_hosts_stop_together_and_any_number_of_them_resume(config, tmp_path):
    def steps():
        return (run / "metrics.jsonl").read_text().count("\n")

    config.train.update(steps=90, validation_episodes=0, checkpoint_every=1000)
    file, run = write_experiment(config, tmp_path / "toy.py"), tmp_path / "run"
    alone, pair = launch(file, tmp_path / "one"), launch(file, run, hosts=2)
    wait_for(lambda: (run / "metrics.jsonl").exists() and steps(), pair)
    pair[1].send_signal(signal.SIGTERM)
    finish(pair, 143)
    stopped = steps()
    assert os.listdir(run / "checkpoints") == [str(stopped)] and stopped < 90

    pair = launch(file, run, hosts=2)
    wait_for(lambda: steps() > stopped, pair)
    pair[1].kill()
    assert pair[0].wait(120) and pair[1].wait()
    finish(launch(file, run, devices=3))
    finish(alone)
    assert_agree(run, tmp_path / "one")
    finish(pair := launch(file, run, hosts=2))
    assert ["3-way 2-shot" in each.log.read_text() for each in pair] == [True, False]
    assert_agree(run, tmp_path / "one")


@slow
def test_sigterm_to_one_host_in_the_test_stops_both(config, tmp_path):
    config.train.steps, config.eval.episodes, config.learner.name = 0, 50_000, "tim"
    pair = launch(write_experiment(config, tmp_path / "toy.py"), tmp_path / "run", hosts=2)
    wait_for(lambda: "Testing" in pair[1].log.read_text(), pair)
    pair[1].send_signal(signal.SIGTERM)
    assert pair[1].wait(60) == 143 and pair[0].wait(120)


@slow
def test_a_follower_exits_when_the_leader_dies_and_a_restart_finishes(config, tmp_path):
    config.train.update(steps=60, validation_episodes=0, checkpoint_every=10)
    file, run = write_experiment(config, tmp_path / "toy.py"), tmp_path / "run"
    pair = launch(file, run, hosts=2)
    wait_for((run / "checkpoints/10").exists, pair)
    pair[0].kill()
    assert pair[1].wait(120) and pair[0].wait()
    finish(launch(file, run, hosts=2))
    finish(launch(file, tmp_path / "whole", hosts=2))
    for name in ("weights.msgpack", "episodes.csv"):
        assert (run / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    finish(pair := launch(file, run, "--config.train.steps=61", hosts=2), 1)
    assert "was trained differently" in pair[0].log.read_text()
