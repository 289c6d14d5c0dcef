"""The active and online protocols, on scikit-learn's digits in MNIST's format."""

import gzip
import json
import shutil
import struct

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import fsl_jax
from fsl_jax import UserError
from fsl_jax.cli import main
from fsl_jax.config.loading import shipped_experiments
from fsl_jax.data import idx, index_lists
from fsl_jax.reports import sequential

DIGITS = load_digits()
IMAGES, LABELS = (15 * DIGITS.images).astype(np.uint8), DIGITS.target.astype(np.uint8)


def idx_bytes(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    (root / "mnist").mkdir()
    for prefix, rows in (("train", slice(600)), ("t10k", slice(600, 900))):
        (root / f"mnist/{prefix}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(idx_bytes(IMAGES[rows]))
        )
        (root / f"mnist/{prefix}-labels.idx1-ubyte").write_bytes(idx_bytes(LABELS[rows]))
    return root


def small(name):
    config = fsl_jax.load_config(name)
    config.eval.update(runs=2, initial=20, budget=60, budgets=(20, 60), samples=300)
    return config


def written(workdir, name):
    return np.loadtxt(workdir / name, int)


@pytest.mark.parametrize("name", [name for name in shipped_experiments() if "mnist" in name])
def test_every_experiment_runs(name, data_dir, tmp_path):
    assert f"--config=experiments/{name}.py" in shipped_experiments()[name].read_text()
    results = fsl_jax.run(small(name), tmp_path, data_dir=data_dir)
    assert json.loads((tmp_path / "results.json").read_text())["results"] == results.rows
    assert "not MNIST's" in str(results) and "<img" in (tmp_path / "report.html").read_text()
    if name.startswith("online"):
        initial, stream = (
            written(tmp_path, f"{each}/run_1.txt") for each in ("initial_sets", "lists")
        )
        assert np.bincount(LABELS[initial]).tolist() == [5] * 10 and len({*initial, *stream}) == 350
        assert all(0 < row["mistakes"] < 45 and row["samples"] == 300 for row in results.rows)
        assert results.summary["curve"]["mistakes"][-1] == results.summary["mistakes"]
        config = small(name)
        config.eval.runs = 1
        fsl_jax.run(config, tmp_path, data_dir=data_dir)
        assert [file.name for file in (tmp_path / "lists").iterdir()] == ["run_0.txt"]
    else:
        assert (
            len(results.rows) == 2 * 4 * 2 and len(set(written(tmp_path, "lists/run_1.txt"))) == 60
        )
        assert all(judge["error"][1] < min(judge["error"][0], 0.3) for judge in results.summary)


def test_a_list_made_elsewhere_is_judged_on_its_prefixes(data_dir, tmp_path, capsys):
    rows = np.arange(599, 0, -7)
    np.savetxt(tmp_path / "mine.txt", rows)
    flags = (
        f"--data_dir={data_dir}",
        f"--workdir={tmp_path}/run",
        f"--config.eval.lists={tmp_path}/mine.txt",
    )
    assert main(["run", "--config=active_mnist", "--config.eval.judges=1nn", *flags]) == 0
    found, flat = json.loads((tmp_path / "run/results.json").read_text())["results"], DIGITS.data
    assert [row["labels"] for row in found] == [50, 86] and "listed" in capsys.readouterr().out
    for row in found:
        judge = KNeighborsClassifier(1).fit(
            flat[rows[: row["labels"]]], LABELS[rows[: row["labels"]]]
        )
        assert row["error"] == pytest.approx(
            1 - judge.score(flat[600:900], LABELS[600:900]), abs=0.004
        )


def test_the_test_set_changes_no_list_and_needs_no_labels(data_dir, tmp_path):
    config = small("active_mnist")
    (tmp_path / "zeros.txt").write_text(index_lists.to_text(np.flatnonzero(LABELS == 0)[:20]))
    config.eval.update(initial_sets=tmp_path / "zeros.txt", judges=("own", "logistic"))
    scored = fsl_jax.run(config, tmp_path / "a", data_dir=data_dir)
    assert scored.rows[1]["error"] < 0.3 and scored.rows[0]["error"] > 0.8
    root = shutil.copytree(data_dir / "mnist", tmp_path / "mnist")
    (root / "t10k-labels.idx1-ubyte").unlink()
    (root / "t10k-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(idx_bytes(IMAGES[600:900][::-1]))
    )
    blind = fsl_jax.run(config, tmp_path / "b", data_dir=tmp_path)
    np.testing.assert_array_equal(*(written(tmp_path, f"{x}/lists/run_0.txt") for x in "ab"))
    assert {row["error"] for row in blind.rows} == {None} and "predictions" in str(blind)
    answers = np.loadtxt(tmp_path / "b/predictions/run_0_own.csv", int, delimiter=",", skiprows=1)
    assert (answers[::-1, 1] != LABELS[600:900]).mean() == scored.rows[1]["error"]


def test_validation_keeps_its_part_out_of_the_pool_and_opens_no_test_file(data_dir, tmp_path):
    root = shutil.copytree(
        data_dir / "mnist",
        tmp_path / "mnist",
        ignore=lambda _, names: [n for n in names if "t10k" in n],
    )
    config = small("active_mnist")
    config.data.update(path=str(root), validation=300, features="pixels")
    config.strategy.name, config.eval.judges, config.eval.budget = "random", ("1nn",), 300
    assert "validation part" in fsl_jax.run(config, tmp_path / "a").rows[0]["reason"]
    config.protocol = "online"
    fsl_jax.run(config, tmp_path / "b")
    assert (
        len({*written(tmp_path, "a/lists/run_0.txt"), *written(tmp_path, "b/lists/run_0.txt")})
        == 600
    )


def test_lists_resume_and_another_strategy_is_refused(data_dir, tmp_path):
    config = small("active_mnist")
    config.eval.judges = ("1nn",)
    first = fsl_jax.run(config, tmp_path, data_dir=data_dir)
    (tmp_path / "lists/run_1.txt").unlink()
    stamp = (tmp_path / "lists/run_0.txt").stat().st_mtime_ns
    assert fsl_jax.run(config, tmp_path, data_dir=data_dir).rows == first.rows
    assert (tmp_path / "lists/run_0.txt").stat().st_mtime_ns == stamp
    config.strategy.name = "random"
    with pytest.raises(UserError, match="name: diverse_margin there, random now"):
        fsl_jax.run(config, tmp_path, data_dir=data_dir)


def test_own_strategies_learners_and_streams(data_dir, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import fsl_jax, jax, numpy as np\n"
        "def first(skip=0):\n"
        "    return fsl_jax.Strategy(lambda s, n, key, m: (np.flatnonzero(s.open)[skip:][:n], m))\n"
        "def last_label():\n"
        "    return fsl_jax.OnlineLearner(lambda x, classes, capacity: np.zeros(classes, 'f'),\n"
        "        lambda state, x: state, lambda state, x, y: jax.nn.one_hot(y, len(state)))\n"
    )
    (tmp_path / "initial.txt").write_text("5\n3\n")
    config = small("active_mnist")
    config.data.features, config.eval.judges = "pixels", ("1nn",)
    config.strategy.name, config.strategy.options.skip = f"{tmp_path}/mine.py:first", 1
    config.eval.initial_sets = str(tmp_path / "initial.txt")
    fsl_jax.run(config, tmp_path / "a", data_dir=data_dir)
    assert written(tmp_path, "a/lists/run_0.txt")[:6].tolist() == [5, 3, 1, 2, 4, 6]
    (tmp_path / "stream.txt").write_text("13\n0\n10\n20\n1\n")  # Labels 3, 0, 0, 0, 1.
    config.protocol, config.learner.name = "online", f"{tmp_path}/mine.py:last_label"
    config.eval.stream = str(tmp_path / "stream.txt")
    assert fsl_jax.run(config, tmp_path / "b", data_dir=data_dir).mistakes[0].tolist() == [1, 4]


@pytest.mark.parametrize(
    ("experiment", "flag", "message"),
    [
        ("active_mnist", "--config.eval.budget=601", "601 labels is above the pool's 600"),
        ("online_mnist", "--config.eval.samples=551", "only 550 can be streamed"),
        ("active_mnist", "--config.eval.judges=knn", "Did you mean '1nn'"),
        ("active_mnist", "--config.eval.lists=nothing.txt", "eval.lists names no list"),
        ("active_mnist", "--protocol=cdfsl", "such as cdfsl_finetune"),
        ("quickstart", "--protocol=online", "such as online_mnist"),
    ],
)
def test_bad_settings_touch_nothing(experiment, flag, message, data_dir, tmp_path, capsys):
    assert (
        main(
            [
                "run",
                f"--config={experiment}",
                f"--data_dir={data_dir}",
                f"--workdir={tmp_path}/run",
                flag,
            ]
        )
        == 1
    )
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x", idx_bytes(IMAGES[:9])[:-1], "truncated"),
        ("x.gz", gzip.compress(idx_bytes(IMAGES[:9]))[:-20], "truncated"),
        ("x", b"\0\0\x08", "truncated"),
        ("x", b"Please sign in to go on", "not an IDX file"),
        ("x", struct.pack(">4I", 0x803, 2**31, 28, 28), "the limit is 2"),
    ],
    ids=range(5),
)
def test_a_bad_idx_file_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        idx.read_idx(tmp_path / name, 3)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ('\ufeffMy list\r\nindex;\r\n\r\n"3";\r\n 0,0\r\n7.0', [3, 0, 7]),
        ("3\n0\n3\n", "line 3: 3 is repeated from line 1"),
        ("3\n10\n", "line 2: 10 is out of range"),
        ("-1\n", "line 1: -1 is out of range"),
        ("1.000\n", "thousands separator"),
        ("0,5\n1,7\n", "no other column"),
        ("1\ntwo\n", "line 2: 'two' is not an index"),
        ("\n", "has no index"),
    ],
)
def test_index_lists(text, outcome, tmp_path):
    (tmp_path / "list.txt").write_bytes(text.encode())
    if isinstance(outcome, list):
        assert index_lists.read(tmp_path / "list.txt", 10).tolist() == outcome
    else:
        with pytest.raises(UserError, match=outcome):
            index_lists.read(tmp_path / "list.txt", 10)


def test_lists_in_a_folder_come_in_counting_order(tmp_path):
    for number in (10, 2, 1):
        (tmp_path / f"run_{number}.txt").touch()
    assert [file.stem for file in index_lists.files_named(tmp_path, "")] == [
        "run_1",
        "run_2",
        "run_10",
    ]


def test_summaries_follow_worked_examples():
    assert sequential.area([10, 100, 10_000], [0.4, 0.2, 0.1]) == pytest.approx(
        (0.3 + 2 * 0.15) / 3
    )
    needed = [sequential.labels_needed([1, 2, 3], [0.1, 0.3, 0.2], x) for x in (0.3, 0.2, 0.1)]
    assert needed == [1, 3, None]
    assert sequential.mean_and_margin([1, 2, 3]) == pytest.approx((2, 4.303 / 3**0.5), abs=1e-3)


def test_real_mnist_is_recognised(real_data, tmp_path):
    config = fsl_jax.load_config("online_mnist_pca50")
    config.eval.runs = 1
    (row,) = fsl_jax.run(config, tmp_path, data_dir=real_data).rows
    assert row["comparable"] and row["mistakes"] < 480
