"""Whole runs: their files, resuming, and evaluating again."""

import csv
import json
import re
import shutil

import filelock
import numpy as np
import pytest

import fsl_jax
from fsl_jax import UserError
from fsl_jax.protocols.weights import load_weights
from fsl_jax.training import metrics


def read_metrics(workdir):
    lines = (workdir / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) | {"seconds": None} for line in lines]


def interrupt_at(step, monkeypatch):
    write = metrics.MetricsLog.write

    def interrupted(self, at, extra):
        record = write(self, at, extra)
        if at == step:
            raise KeyboardInterrupt
        return record

    monkeypatch.setattr(metrics.MetricsLog, "write", interrupted)


def test_result_files_agree_with_each_other(config, tmp_path):
    config.eval.episodes = 100
    results = fsl_jax.run(config, tmp_path)
    stored = json.loads((tmp_path / "results.json").read_text())
    assert stored == {"format": 1, "protocol": "episodic", "results": results.rows}
    lines = list(csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines()))
    assert list(lines[0]) == ["dataset", "shots", "episode", "accuracy", "loss"]
    assert [row["shots"] for row in results.rows] == [1, 2]
    for row in results.rows:
        values = sorted(
            float(line["accuracy"]) for line in lines if int(line["shots"]) == row["shots"]
        )
        assert row["accuracy"] == pytest.approx(sum(values) / 100)
        assert row["ci95"] == pytest.approx(1.96 * np.std(values) / 10)
        assert (row["hard_count"], row["hard_accuracy"]) == (3, pytest.approx(sum(values[:3]) / 3))
        assert not row["comparable"] and not row["transductive"]
        assert f"{100 * row['accuracy']:.2f}" in (tmp_path / "report.html").read_text()
    assert "jax" in json.loads((tmp_path / "config.json").read_text())["versions"]


def test_the_best_validated_step_is_the_one_tested(config, tmp_path, monkeypatch):
    from fsl_jax.protocols.source_training import SourceTraining

    seen, scores = [], iter([0.5, 0.9, 0.7])

    def validate(variables):
        seen.append(np.array(variables["backbone"]["params"]["last_block"]["kernel"]))
        return next(scores)

    monkeypatch.setattr(SourceTraining, "_validator", lambda *_: validate)
    assert fsl_jax.run(config, tmp_path).rows[0]["selected_step"] == 4
    kept = load_weights(tmp_path).variables["backbone"]["params"]["last_block"]["kernel"]
    assert [np.array_equal(kept, each) for each in seen] == [False, True, False]


@pytest.mark.parametrize("learner", ["protonet", "finetune"])
def test_a_resumed_run_equals_an_unbroken_one(config, tmp_path, monkeypatch, learner):
    config.learner.name = learner
    config.learner.finetune.update(tune="frozen", epochs=2)
    config.train.update(probe_episodes=4, mining="curriculum" if learner == "protonet" else "none")
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    fsl_jax.run(config, whole)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(5, patch)
        fsl_jax.run(config, broken)
    with (broken / "metrics.jsonl").open("a") as stream:
        stream.write('{"step": 6, "lo')
    config.resources.feeder = "stream"
    interrupt_at(4, monkeypatch)  # It must not take that step again.
    fsl_jax.run(config, broken)
    for name in ("weights.msgpack", "results.json", "episodes.csv", "probes.jsonl"):
        assert (broken / name).read_bytes() == (whole / name).read_bytes()
    assert read_metrics(broken) == read_metrics(whole)


def test_new_test_settings_evaluate_again_and_keep_the_old_results(config, tmp_path, monkeypatch):
    config.learner.name = "anil"
    first = fsl_jax.run(config, tmp_path)
    interrupt_at(6, monkeypatch)
    config.learner.anil.test_inner_steps = 20
    config.eval.shots = (2,)
    second = fsl_jax.run(config, tmp_path)
    assert second.rows[0]["fingerprint"] == first.rows[1]["fingerprint"]
    assert second.rows[0]["loss"] != first.rows[1]["loss"]
    for folder, results in (("evals/001", first), ("evals/002", second), (".", second)):
        assert (
            json.loads((tmp_path / folder / "results.json").read_text())["results"] == results.rows
        )


def test_only_the_evaluation_seed_picks_the_test_episodes(config, tmp_path):
    config.train.steps = 0
    prints = []
    for seed, eval_seed in ((0, 0), (1, 0), (0, 1)):
        config.seed, config.eval.seed = seed, eval_seed
        prints.append(fsl_jax.run(config, tmp_path / str(seed)).rows[0]["fingerprint"])
    assert prints[0] == prints[1] != prints[2]


def test_changed_training_or_data_is_named_and_nothing_is_touched(config, toy_folder, tmp_path):
    data, workdir = shutil.copytree(toy_folder, tmp_path / "moved"), tmp_path / "run"
    fsl_jax.run(config, workdir)
    config.data.path = str(data)
    fsl_jax.run(config, workdir)
    before = (workdir / "config.json").read_text()
    config.train.optimizer.learning_rate = 0.5
    for folder in data.iterdir():
        (folder / "00.png").unlink()
    with pytest.raises(
        UserError, match=r"(?s)the train data: 120 images.*learning_rate: 0.001 there, 0.5 now"
    ):
        fsl_jax.run(config, workdir)
    assert (workdir / "config.json").read_text() == before


def test_a_workdir_from_before_a_setting_existed_opens_at_its_default(config, tmp_path):
    config.train.steps = 0
    fsl_jax.run(config, tmp_path)
    record = json.loads((tmp_path / "config.json").read_text())
    del record["training"]["train.bsr"]
    (tmp_path / "config.json").write_text(json.dumps(record))
    config.train.bsr = 0.5
    with pytest.raises(UserError, match=r"train\.bsr: 0\.0 there"):
        fsl_jax.run(config, tmp_path)
    config.train.bsr = 0.0
    assert fsl_jax.run(config, tmp_path).rows


def test_the_default_workdir_follows_the_training_settings(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config.train.steps = 0
    first = fsl_jax.run(config).workdir
    config.eval.episodes = 7
    assert fsl_jax.run(config).workdir == first
    config.seed = 1
    assert fsl_jax.run(config).workdir != first
    assert re.fullmatch(r"runs/experiment-[0-9a-f]{8}", first.as_posix())


def test_backbone_weights_bring_the_backbone_and_reveal_seen_classes(config, tmp_path):
    source = fsl_jax.run(config, tmp_path / "source")
    config.backbone.update(name="resnet10", weights=str(tmp_path / "source"))
    config.train.steps = 0
    reused = fsl_jax.run(config, tmp_path / "reused")
    np.testing.assert_array_equal(reused.episodes[0]["loss"], source.episodes[0]["loss"])
    assert "has seen" not in reused.rows[0]["reason"]
    config.data.split_fractions = (0, 0, 1)
    assert (
        "has seen 16 of the test classes"
        in fsl_jax.run(config, tmp_path / "leaky").rows[0]["reason"]
    )


def test_a_stored_head_serves_its_own_learner_and_a_blank_one_is_named(
    config, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config.learner.name = "anil"
    source = fsl_jax.run(config)
    config.backbone.weights, config.train.steps = str(source.workdir), 0
    same = fsl_jax.run(config)
    assert (same.rows[0]["loss"], same.rows[0]["train_shots"]) == (source.rows[0]["loss"], 2)
    config.learner.name = "relation"
    other = fsl_jax.run(config)
    assert ["never trained" in each.rows[0]["reason"] for each in (same, other)] == [False, True]
    assert len({each.workdir for each in (source, same, other)}) == 3


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_checkpoint(config, tmp_path):
    config.train.optimizer.update(name="sgd", milestones=(0.5,), factors=(2e9,), learning_rate=1.0)
    config.train.update(validation_episodes=0, steps=10)
    with pytest.raises(UserError, match="is not finite") as error:
        fsl_jax.run(config, tmp_path)
    newest = max(int(folder.name) for folder in (tmp_path / "checkpoints").iterdir())
    assert f"The checkpoint of step {newest} is kept" in str(error.value)
    assert not (tmp_path / "results.json").exists()


def test_a_workdir_in_use_or_holding_other_files_is_refused(config, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another run"):
        fsl_jax.run(config, tmp_path)
    (tmp_path / "config.json").write_text('{"mine": 1}')
    with pytest.raises(UserError, match="nothing there was touched"):
        fsl_jax.run(config, tmp_path)
    assert (tmp_path / "config.json").read_text() == '{"mine": 1}'


def test_the_report_keeps_a_users_text_as_text(config, tmp_path):
    config.name, config.train.steps = "<script>x</script>", 0
    fsl_jax.run(config, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
