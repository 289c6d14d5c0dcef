import csv
import re

import jax
import pytest

import fsl_jax
from fsl_jax import UserError, protocols
from fsl_jax.cli import main
from fsl_jax.evaluation import feature_cache
from tests.launching import write_experiment


@pytest.fixture
def config(config):
    config.train.update(steps=2, validation_episodes=0)
    config.eval.shots, config.resources.devices = (2,), 1
    return config


@pytest.mark.parametrize(
    ("learner", "option", "values"),
    [("r2d2", "penalty", [0.1, 7.0, 300.0]), ("stage_ridge", "penalty", [0.01, 0.3, 2.0])],
)
def test_a_heads_number_neither_compiles_nor_embeds_again(
    learner, option, values, config, tmp_path, monkeypatch
):
    def start(*arguments, original=protocols.start):
        work.append([])
        return original(*arguments)

    def listen(event, **_):
        if event.endswith("cache_misses") and work:
            work[-1].append("compiled")

    def put(*arguments, original=feature_cache.Store.put):
        work[-1].append("embedded")
        original(*arguments)

    config.learner.name, config.train.steps, work = learner, 0, []
    monkeypatch.setattr(feature_cache.Store, "put", put)
    jax.monitoring.register_event_listener(listen)
    with monkeypatch.context() as patch:
        patch.setattr(protocols, "start", start)
        key = f"learner.{learner}.{option}"
        table = fsl_jax.sweep(config, {key: values}, tmp_path, cache_dir=tmp_path).table
    jax.monitoring.unregister_event_listener(listen)
    assert [set(each) for each in work] == [{"compiled", "embedded"}, set(), set()]
    config.learner[learner][option] = values[-1]
    (row,) = fsl_jax.run(config, tmp_path / "plain").rows
    assert table["loss"].nunique() == 3 and table["loss"][2] == pytest.approx(row["loss"], rel=1e-4)


def test_the_command_shares_training_and_resumes(config, tmp_path, capsys):
    file, workdir = write_experiment(config, tmp_path / "toy.py"), tmp_path / "sweep"
    flags = "sweep", f"--config={file}", f"--workdir={workdir}", "--config.eval.episodes=7"
    assert main([*flags, "--vary=eval.shots=1,(2,3)", "--vary", "seed=0"]) == 0
    assert main([*flags, "--vary=eval.shots=1,[2,3]", "--vary", "seed=0,1"]) == 0
    assert re.findall(r"Run (\d) of (\d)", capsys.readouterr().err) == [
        *(("1", "2"), ("2", "2"), ("2", "4"), ("4", "4"))
    ]
    rows = list(csv.DictReader((workdir / "sweep.csv").read_text().splitlines()))
    assert ["".join((x["seed"], x["shots"], x["episodes"])) for x in rows] == [
        *("017", "117", "027", "037", "127", "137")
    ]
    assert len(list(workdir.glob("*/weights.msgpack"))) == 2 and (workdir / "sweep.svg").exists()


def test_a_bad_point_stops_it_before_any_runs(config, tmp_path):
    for grid, message in (
        ({"train.steps": [1, -1]}, "must lie between"),
        ({"learner.name": ["protonet", "protonets"]}, "Did you mean"),
        ({"learner.r2d2.penalty": [1, 2]}, "No run of the sweep uses"),
        ({"seed": "012"}, "a list of values"),
    ):
        with pytest.raises(UserError, match=message):
            fsl_jax.sweep(config, grid, tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()
