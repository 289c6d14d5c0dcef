"""Support search, forgetting, episode lists, and what the report says of failures."""

import json
import re

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

import fsl_jax
from fsl_jax import UserError
from fsl_jax.data import episode_lists, folders
from fsl_jax.data.sampling import Draw, Episodes, EpisodeSampler, Shape
from fsl_jax.evaluation.episodes import Evaluator
from fsl_jax.evaluation.support_search import Search, replace_supports
from fsl_jax.learners import LEARNERS
from fsl_jax.parallel import Resources
from fsl_jax.reports.diagnosis import diagnose
from fsl_jax.reports.forgetting import count_forgetting
from tests import toy_data

IMAGES = toy_data.image_set([9, 14, 11, 20], noise=250)
LISTS = [EpisodeSampler(IMAGES, Shape(3, k, 3), 0, "test").first(n) for k, n in ((1, 30), (2, 7))]


def flat(variables, images):
    return images.reshape(len(images), -1) - 0.5


def test_one_search_step_follows_the_gradient_of_the_query_loss():
    random = np.random.default_rng(0)
    pools, queries = random.normal(size=(2, 5, 4)), random.normal(size=(6, 4))
    answers, allowed = np.array([0, 1] * 3), np.arange(10).reshape(2, 5) != 7

    def loss(weights):
        means = [np.average(pool, 0, each) for pool, each in zip(pools, weights, strict=True)]
        return -log_softmax(-10 * cdist(queries, means, "cosine"), 1)[range(6), answers].mean()

    nudges = 1e-6 * np.eye(10).reshape(10, 2, 5)
    slopes = np.reshape([loss(allowed + x) - loss(allowed - x) for x in nudges], (2, 5)) / 2e-6
    actual = Search().weights(jnp.array(pools), allowed, jnp.array(queries), answers, True)
    np.testing.assert_allclose(actual[allowed], 1 + 20 * slopes[allowed], atol=1e-3)
    assert actual[1, 2] == actual.min() < -1e6


@pytest.mark.parametrize("steps", [1, 3])
def test_searched_supports_are_valid_and_move_accuracy_both_ways(steps):
    learner = LEARNERS["protonet"](None)._replace(encode=flat)
    accuracies = []
    for hard in (True, None, False):
        lists = LISTS
        if hard is not None:
            lists = replace_supports(Search(steps), hard, flat, {}, IMAGES, LISTS, Resources())
        for (shape, draw), drawn in zip(lists, LISTS, strict=True):
            size = shape.support_size
            np.testing.assert_array_equal(draw.indices[:, size:], drawn.draw.indices[:, size:])
            np.testing.assert_array_equal(*(IMAGES.labels[x.indices] for x in (draw, drawn.draw)))
            assert all(len(set(rows)) == len(rows) for rows in draw.indices)
        evaluate = Evaluator(learner, {"head": {}}, IMAGES.images, lists, 0, Resources())
        accuracies.append(evaluate({"head": {}})[0].accuracy.mean())
    assert np.diff(accuracies).min() > 0.08


def test_lists_of_unequal_length_score_alike_when_features_exceed_the_budget():
    def wide(variables, images):
        return jnp.tile(flat(variables, images), 12)  # 28 of these fit in a megabyte.

    learner, variables = LEARNERS["protonet"](None, scale=1e-3)._replace(encode=wide), {"head": {}}
    whole, cut = (
        Evaluator(learner, variables, IMAGES.images, LISTS, 0, Resources(budget_mb=mb))(variables)
        for mb in (1024, 1)
    )
    for expected, actual in zip(whole, cut, strict=True):
        np.testing.assert_array_equal(actual.predictions, expected.predictions)


def test_forgetting_events_follow_a_worked_example():
    history = [[0.5, 0.9, 0.2], [0.7, 0.8, 0.3], [0.6, 0.9, 0.4], [0.45, 0.9, 0.5]]
    probes = [{"step": i, "accuracy": each, "loss": [2, 0, 1]} for i, each in enumerate(history)]
    rows = count_forgetting(probes, group=15, thresholds=(0.1, 0.2))
    assert [(r["group"], r["probes"], r["global_events"], r["local_events"]) for r in rows] == [
        ("hardest", 1, [1, 1], [2, 0]),
        ("easiest", 1, [0, 0], [1, 0]),
        ("all", 3, [1, 1], [3, 0]),
    ]
    assert count_forgetting(probes[:1], 15, (0.1,)) == []


def test_probes_leave_training_alone_and_reach_the_report(config, tmp_path):
    fsl_jax.run(config, tmp_path / "plain")
    config.train.probe_episodes = 6
    results = fsl_jax.run(config, tmp_path / "probed")
    assert len({(tmp_path / x / "weights.msgpack").read_bytes() for x in ("plain", "probed")}) == 1
    assert [row["steps"] for row in results.forgetting] == [[2, 4, 6]] * 3
    page = (tmp_path / "probed/report.html").read_text()
    assert "<h2>Forgetting" in page and page.count("<h4>Episode") == 10
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_the_diagnosis_follows_a_worked_example():
    # Classes 0, 1 and 3 start at rows 0, 9 and 34. Each episode has a support and four queries.
    rows = np.array([[0, 9, 1, 2, 10, 11], [34, 9, 35, 36, 10, 11], [9, 0, 10, 11, 1, 2]])
    episodes = Episodes(Shape(2, 1, 2), Draw(rows, np.tile([0, 1, 0, 0, 1, 1], (3, 1))))
    predictions = np.array([[0, 1, 0, 1], [0, 0, 1, 0], [0, 1, 1, 1]])
    found = diagnose(
        IMAGES, episodes, np.array([0.5, 0.75, 0.75]), np.array([1, 2, 3]), predictions
    )
    assert [bar[1:] for bar in found.bars] == [(0, 0), (0, 0), (1, 1), (2, 0), (0, 0)]
    assert [(pair.names, pair.mistakes, pair.queries) for pair in found.pairs] == [
        (["class00", "class01"], 3, 8),
        (["class01", "class03"], 1, 4),
    ]
    assert [example.number for example in found.hardest] == [0, 2, 1]
    last = found.hardest[2].rows
    assert [(row.name, row.correct, [given for _, given in row.queries]) for row in last] == [
        ("class03", 2, [0, 0]),
        ("class01", 1, [0, 1]),
    ]


def test_searched_episodes_export_and_load_for_another_model(config, tmp_path):
    config.train.steps = 0
    config.eval.update(support="hard", export_episodes=True, dirichlet=2.0, queries=2)
    first = fsl_jax.run(config, tmp_path / "first")
    assert "searched" in first.rows[0]["reason"] and "Dirichlet(2)" in first.rows[0]["reason"]
    config.eval.update(support="random", dirichlet=0.0, episode_list=str(first.episode_list))
    config.eval.update(episodes=3, shots=(4,))
    again = fsl_jax.run(config, tmp_path / "again")
    assert again.episode_list.read_bytes() == first.episode_list.read_bytes()
    for ours, theirs in zip(again.rows, first.rows, strict=True):
        assert (ours["fingerprint"], ours["loss"]) == (theirs["fingerprint"], theirs["loss"])
        assert (ours["support"], theirs["support"]) == ("listed", "hard")


def test_the_order_of_a_lists_queries_tells_a_learner_nothing():
    shape, (rows, labels) = LISTS[0]
    order = np.hstack([np.tile(range(3), (30, 1)), 3 + labels[:, 3:].argsort()])
    by_class = Episodes(shape, Draw(*(np.take_along_axis(x, order, 1) for x in (rows, labels))))
    cheat = LEARNERS["protonet"](None)._replace(
        encode=flat, predict=lambda *_: jnp.eye(3).repeat(3, 0)
    )
    (scores,) = Evaluator(cheat, {}, IMAGES.images, [by_class], 0, Resources())({})
    assert 0.2 < scores.accuracy.mean() < 0.45


def test_a_list_reads_the_same_as_saved_on_windows(tmp_path):
    text = "\n".join(line for each in LISTS for line in episode_lists.to_lines(IMAGES, each))
    (tmp_path / "list").write_text(text, "utf-8-sig", newline="\r\n")
    loaded = episode_lists.read(tmp_path / "list", {"toy": IMAGES})["toy"]
    for actual, expected in zip(loaded, LISTS, strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_array_equal(actual.draw, expected.draw)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e: e.pop("support"), "not one JSON object"),
        (lambda e: e.update(dataset="other"), "it is of other"),
        (lambda e: e["queries"][0].__setitem__(1, "99"), "image '99' .* not in the test split"),
        (lambda e: e["classes"].pop(), 'not in one of its "classes"'),
        (lambda e: e["queries"].__setitem__(0, e["support"][0]), "uses an image twice"),
        (lambda e: e["support"].pop(), "equally many support images"),
        (lambda e: e["queries"].pop(), "multiple of its 3 classes"),
        (lambda e: e.update(queries=e["queries"][:3]), "unlike the earlier 1-shot"),
    ],
)
def test_a_faulty_list_is_refused_by_its_line(tmp_path, change, message):
    first, second, *_ = map(json.loads, episode_lists.to_lines(IMAGES, LISTS[0]))
    change(second)
    (tmp_path / "list").write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        episode_lists.read(tmp_path / "list", {"toy": IMAGES})


def test_images_that_share_a_name_go_by_their_paths(tmp_path):
    for file in ("train/baby/0.png", "test/baby/0.png", "test/baby/1.png"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1)).save(tmp_path / file)
    classes = folders.read_benchmark("cifar_fs", tmp_path, "test").classes
    assert classes == {"baby": ["test/baby/0.png", "train/baby/0.png", "1"]}
