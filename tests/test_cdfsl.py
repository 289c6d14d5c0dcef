"""The CD-FSL protocols, with the quickest learners."""

import json
import shutil

import numpy as np
import pytest

import fsl_jax
from fsl_jax import UserError, files
from fsl_jax.cli import main
from fsl_jax.data import catalog, splits, targets
from fsl_jax.protocols.cdfsl import forecast, rules
from fsl_jax.reports import leaderboard
from tests import toy_data


def small():
    config = fsl_jax.load_config("cdfsl_protonet:cpu")
    config.data.image_size, config.backbone.name, config.backbone.conv4.width = 16, "conv4", 4
    config.train.update(steps=2, ways=3, shots=1, queries=1)
    config.eval.update(shots=(1, 3), queries=2, episodes=6)
    return config


@pytest.fixture(scope="module")
def first(cdfsl_data, tmp_path_factory):
    config = small()
    config.eval.shots = (1, 3, 7)
    return fsl_jax.run(config, tmp_path_factory.mktemp("first"), data_dir=cdfsl_data)


@pytest.fixture
def tested(first):
    config = small()
    config.train.steps, config.backbone.weights = 0, str(first.workdir)
    return config


def test_cells_that_cannot_be_filled_are_missing_and_small_classes_are_named(first):
    rows = {(row["dataset"], row["shots"]): row for row in first.rows}
    assert len(rows) == 12 and rows["isic", 1]["left_out"] == []
    assert rows["isic", 3]["left_out"] == ["DF"] and rows["isic", 3]["episodes"] == 6
    assert rows["isic", 7]["accuracy"] is None and "0 classes have 9" in rows["isic", 7]["reason"]
    stored = json.loads((first.workdir / "results.json").read_text())
    assert stored["results"] == first.rows and stored["summary"]["benchmark_score"] is None
    filled = [row["accuracy"] for row in first.rows if row["shots"] < 7]
    assert first.summary["accuracy"] == pytest.approx(np.mean(filled))
    for text in (str(first), (first.workdir / "report.html").read_text()):
        assert "not the benchmark score" in text and "73.94" in text and "missing" in text


def test_a_run_resumes_in_the_middle_of_a_cell(tested, cdfsl_data, tmp_path, monkeypatch):
    tested.learner.name, tested.eval.datasets = "finetune", ("eurosat",)
    tested.learner.finetune.epochs, tested.eval.shots = 1, (1,)
    tested.resources.update(devices=2, chunk_size=1)
    monkeypatch.setattr("fsl_jax.parallel._CALL_BYTES", 1)
    whole = fsl_jax.run(tested, tmp_path, data_dir=cdfsl_data)
    (log,) = (tmp_path / "scores").iterdir()
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:3]) + lines[3][:20])
    resumed = fsl_jax.run(tested, tmp_path, data_dir=cdfsl_data)
    assert resumed.files() == whole.files()
    again = log.read_text().splitlines(keepends=True)
    assert again[:3] == lines[:3] and again[3] != lines[3]  # Only these have new timings.

    tested.learner.finetune.learning_rate = 0.0
    assert fsl_jax.run(tested, tmp_path, data_dir=cdfsl_data).files() != whole.files()


def test_cached_features_resume_too(tested, cdfsl_data, tmp_path):
    tested.eval.datasets = ("eurosat",)
    whole = fsl_jax.run(tested, tmp_path, data_dir=cdfsl_data)
    for kept, log in zip((6, 2), sorted((tmp_path / "scores").iterdir()), strict=True):
        log.write_text("".join(log.read_text().splitlines(keepends=True)[:kept]))
    assert fsl_jax.run(tested, tmp_path, data_dir=cdfsl_data).files() == whole.files()


def test_the_submission_reproduces_its_table(first, cdfsl_data, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first.workdir / "submission", tmp_path / "sent"))
    readme = (tmp_path / "sent/README.md").read_text()
    assert "Track 1" in readme and leaderboard.percent(first.rows[0]) in readme
    command = next(line for line in readme.splitlines() if line.startswith("fsl-jax"))
    assert main(command.replace("DIR", str(cdfsl_data)).split()[1:]) == 0
    (again,) = tmp_path.glob("sent/runs/*/episodes.csv")
    assert again.read_text() == (first.workdir / "episodes.csv").read_text()


def test_methods_share_episodes_and_are_compared_on_the_mean(first, tested, cdfsl_data, tmp_path):
    tested.learner.name, tested.seed, tested.eval.datasets = "matching", 5, ("isic", "eurosat")
    other = fsl_jax.run(tested, tmp_path, data_dir=cdfsl_data)
    *_, mean = fsl_jax.compare([first.workdir, tmp_path]).rows
    shared = [r for r in first.rows if r["dataset"] in ("isic", "eurosat") and r["episodes"]]
    expected = other.summary["accuracy"] - np.mean([row["accuracy"] for row in shared])
    assert mean["dataset"] == "mean of 4 cells" and mean["difference"] == pytest.approx(expected)


def test_track_2_records_the_overlap_and_can_exclude_it(first, tested, cdfsl_data, tmp_path):
    tested.protocol, tested.eval.shots, tested.eval.export_episodes = "cdfsl_unlabeled", (1,), True
    tested.eval.datasets = ("isic", "chestx")
    results = fsl_jax.run(tested, tmp_path, data_dir=cdfsl_data)
    assert [(row["unlabeled"], row["unlabeled_overlap"]) for row in results.rows] == [
        (8, 8),
        (8, 0),
    ]
    assert results.rows[0]["fingerprint"] == first.rows[6]["fingerprint"]
    assert "VASC" in results.episode_list.read_text() and "73.38" in str(results)
    tested.eval.unlabeled.exclude_overlap = True
    results = fsl_jax.run(tested, tmp_path, data_dir=cdfsl_data)
    assert results.rows[0]["unlabeled_overlap"] == 0 and "kept out" in results.rows[0]["reason"]
    assert "VASC" not in results.episode_list.read_text()


def test_only_the_benchmarks_data_give_its_score(cdfsl_data, tmp_path, monkeypatch):
    """The official sizes are scaled down to the toy data's."""
    root = shutil.copytree(cdfsl_data, tmp_path / "data")
    toy_data.write_folders(
        root / "mini_imagenet", splits.official_classes("mini_imagenet", "train"), 2
    )
    mini = catalog.DATASETS["mini_imagenet"]._replace(benchmark=catalog.Benchmark(84, (128, 0, 0)))
    monkeypatch.setitem(catalog.DATASETS, "mini_imagenet", mini)
    for name, target in targets.TARGETS.items():
        classes = target.read(root / name).classes
        sized = target._replace(classes=len(classes), images=sum(map(len, classes.values())))
        monkeypatch.setitem(targets.TARGETS, name, sized)
    for module in (rules, leaderboard):
        monkeypatch.setattr(module, "SHOTS", (1, 2))
    monkeypatch.setattr(rules, "SHAPE", (5, 2))
    monkeypatch.setattr(rules, "EPISODES", 6)
    config = small()
    config.data.name, config.eval.shots = "mini_imagenet", (1, 2)
    results = fsl_jax.run(config, tmp_path / "a", data_dir=root)
    assert all(row["comparable"] for row in results.rows)
    assert results.summary["benchmark_score"] == results.summary["accuracy"]

    toy_data.write_folders(root / "mini_imagenet", ["n01532829"], 3)
    next(root.glob("isic/*/ISIC_0000001.jpg")).unlink()
    results = fsl_jax.run(config, tmp_path / "b", data_dir=root)
    assert results.summary["benchmark_score"] is None
    assert all("129 images, not 64 and 128" in row["reason"] for row in results.rows)
    assert "absent, such as isic_0000001" in results.rows[4]["reason"]


def test_the_projected_time_comes_before_any_decoding(cdfsl_data, tmp_path, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fsl_jax.data.cache._decoded", stop)
    monkeypatch.setattr(forecast, "measure_rate", lambda *_: 1e6)
    config = small()
    config.train.steps = 10**7
    with pytest.raises(KeyboardInterrupt):
        fsl_jax.run(config, tmp_path / "run", data_dir=cdfsl_data, cache_dir=tmp_path)
    # Multiplications of Conv-4's layers: thrice each, but the first needs no image gradient and
    # is computed with 4x4 kernels. The rest, such as BatchNorm's moments, is within the margin.
    image = 2 * 16 * 16 * 48 * 4 + 3 * (8 * 8 + 4 * 4 + 2 * 2) * 36 * 4
    days = 10**7 * 6 * 2 * image / 1e6 / 86400
    spoken = capsys.readouterr().err.split("(training ")[1].split()
    assert spoken[1] == "days," and days <= int(spoken[0]) <= 3 * days


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("eval.shots", (50,), "No cell can be filled"),
        ("eval.paths.isic", "nowhere", "no folder nowhere .* ISIC 2018"),
        ("data.name", "eurosat", "has only test classes"),
        ("train.unlabeled", True, "cdfsl_self_supervised"),
        ("backbone.variants", ({"widht": 2},), "backbone.conv4.width"),
        ("train.variants", ({"jitter": 3},), "jitter must lie between 0 and 1"),
    ],
)
def test_bad_settings_touch_nothing(key, value, message, cdfsl_data, tmp_path):
    config, (section, _, name) = small(), key.rpartition(".")
    config[section][name] = value
    with pytest.raises(UserError, match=message):
        fsl_jax.run(config, tmp_path / "run", data_dir=cdfsl_data)
    assert not (tmp_path / "run").exists()


def test_blending_is_refused_in_track_1(cdfsl_data, tmp_path):
    config = small()
    config.learner.name, config.learner.finetune.blend = "finetune", 0.1
    with pytest.raises(UserError, match="--protocol=cdfsl_unlabeled"):
        fsl_jax.run(config, tmp_path, data_dir=cdfsl_data)


def test_a_log_drops_its_torn_line(tmp_path):
    (tmp_path / "log").write_text('{"a": 1}\n{"a"')
    files.Log(tmp_path / "log").append({"a": 2}, {"a": 3})
    assert files.read_log(tmp_path / "log") == [{"a": 1}, {"a": 2}, {"a": 3}]
