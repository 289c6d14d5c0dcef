import csv
import json

import numpy as np
import pytest
from scipy import stats

import fsl_jax
from fsl_jax.cli import main
from fsl_jax.reports import statistics
from fsl_jax.reports.results import Results

RANDOM = np.random.default_rng(0)
DIFFICULTY = RANDOM.uniform(0.3, 0.7, 1000)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Writes a run's files, and returns its accuracies."""
    monkeypatch.chdir(tmp_path)

    def store(name, gain=0.0, seed=0, shots=1, fingerprint="same"):
        accuracy = DIFFICULTY + gain + RANDOM.normal(0, 0.05, 1000)
        row = {"dataset": "toy", "ways": 5, "shots": shots, "transductive": False}
        row |= statistics.summarise(accuracy, -accuracy) | {"fingerprint": fingerprint}
        results = Results(
            "episodic", [row], [{"accuracy": accuracy, "loss": -accuracy}], None, None, [], None
        )
        config = json.dumps(
            {
                "config": {"seed": seed, "learner": gain, "name": name},
                "training": {"seed": seed, "shots": shots},
            }
        )
        (tmp_path / name).mkdir()
        for file, text in (results.files() | {"config.json": config}).items():
            (tmp_path / name / file).write_text(text)
        return accuracy

    return store


def tail(values, axis=-1):
    return np.sort(values, axis).take(range(30), axis).mean(axis)


def test_paired_intervals_match_scipys(store):
    plain, better = store("plain"), store("better", 0.02)
    first, second = fsl_jax.compare(["plain", "better"]).rows
    assert first["difference"] is None and second["baseline"] == "plain"
    interval = second["difference_low"], second["difference_high"]
    np.testing.assert_allclose(interval, stats.ttest_rel(better, plain).confidence_interval(), 1e-3)
    assert second["hard_difference"] == pytest.approx(tail(better) - tail(plain))
    expected = stats.bootstrap(
        (better, plain),
        lambda a, b, axis: tail(a, axis) - tail(b, axis),
        paired=True,
        method="percentile",
        rng=0,
    )
    interval = second["hard_difference_low"], second["hard_difference_high"]
    np.testing.assert_allclose(interval, expected.confidence_interval, atol=1.5e-3)


def test_equal_models_rarely_seem_to_differ_in_their_tails():
    """On the baseline's hardest episodes, any other model would seem better every time."""
    pairs = DIFFICULTY[:400] + RANDOM.normal(0, 0.05, (60, 2, 1, 400))
    found = [statistics.paired_differences(*pair) for pair in pairs]
    assert sum(x["hard_difference_low"] < 0 < x["hard_difference_high"] for x in found) >= 53


def test_seeds_are_grouped_and_each_keeps_its_own_tail(store):
    seeds = [store(f"a{seed}", seed=seed) for seed in range(3)]
    store("b", 0.1), store("c", 0.2), store("five", shots=5), store("five2", 0.1, shots=5)
    rows = fsl_jax.compare(["a0", "mine=b", "a1", "mine=c", "five", "a2", "five2"]).rows
    assert [(row["run"], row["seeds"], row["baseline"]) for row in rows] == [
        ("a0", 3, "a0"),
        ("mine", 2, "a0"),
        ("five", 1, "five"),
        ("five2", 1, "five"),
    ]
    assert rows[0]["hard_accuracy"] == pytest.approx(tail(seeds).mean())
    assert rows[0]["seed_deviation"] == pytest.approx(stats.tstd(np.mean(seeds, 1)))
    assert rows[1]["difference"] == pytest.approx(0.15, abs=0.005)


def test_a_users_text_stays_text_in_every_format(store):
    store("plain"), store(name := r"=a|b_ & \c <i>", 0.1)
    comparison = fsl_jax.compare(["plain", name])
    assert r"| =a\|b\_ \& \\c \<i\> |" in comparison.text("markdown")
    assert r"& =a\textbar{}b\_ \& \textbackslash{}c \textless{}i" in comparison.text("latex")
    line = list(csv.DictReader(comparison.text("csv").splitlines()))[1]
    assert line["run"] == f"'{name}" and float(line["difference"]) > 0.09


def test_a_sorted_episode_file_pairs_rightly_and_an_edited_one_is_refused(store, tmp_path):
    store("a"), store("b", 0.1)
    before, file = fsl_jax.compare(["a", "b"]).rows, tmp_path / "b/episodes.csv"
    heading, *lines = file.read_text().splitlines()
    file.write_text("\r\n".join([heading, *sorted(lines), ",,,,"]), "utf-8-sig")
    assert fsl_jax.compare(["a", "b"]).rows == before
    file.write_text("\n".join([heading, *lines[:-1]]))
    with pytest.raises(fsl_jax.UserError, match="does not agree"):
        fsl_jax.compare(["a", "b"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a other", "tested on different toy 1-shot episodes"),
        ("a five", "shares no data set and shot count"),
        ("a nowhere", "no nowhere/results.json"),
        ("a ./a", "named twice"),
        ("a", "two or more"),
        ("a b --format=tex", "Did you mean 'latex'"),
        ("a b --latex", "Unknown flag"),
    ],
)
def test_bad_input_gets_one_line(store, capsys, arguments, message):
    store("a"), store("b"), store("other", fingerprint="else"), store("five", shots=5)
    assert main(["compare", *arguments.split()]) == 1
    errors = capsys.readouterr().err
    assert message in errors and errors.count("\n") == 1


def test_real_workdirs_and_their_earlier_evaluations_compare(config, tmp_path, capsys):
    config.train.steps = 0
    for seed, learner in enumerate(("protonet", "r2d2")):
        config.seed, config.learner.name = seed, learner
        rows = fsl_jax.run(config, tmp_path / learner).rows
    assert main(["compare", f"{tmp_path}/protonet/evals/001", f"ridge={tmp_path}/r2d2"]) == 0
    line = capsys.readouterr().out.splitlines()[-1]
    assert "| ridge" in line and f"{100 * rows[1]['accuracy']:.2f} ±" in line
