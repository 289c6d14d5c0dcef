"""Our own method, the stages that it reads, and the cache that keeps them."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge

import fsl_jax
from fsl_jax.backbones import Conv4, ResNet18, VisionTransformer
from fsl_jax.backbones.stages import embed
from fsl_jax.evaluation.feature_cache import FeatureCache, Store
from fsl_jax.learners.base import Queries, Support
from fsl_jax.learners.stage_ridge import held_out, stage_ridge, stage_weights
from fsl_jax.protocols import inputs
from fsl_jax.protocols.weights import find_weights
from tests import toy_data

KEY = jax.random.key(0)


def episode(counts, signals, seed=0):
    """A stage for each signal's strength, with `counts` images of each class."""
    random, labels = np.random.default_rng(seed), np.repeat(range(len(counts)), counts)
    centres = np.random.default_rng(9).normal(size=(len(signals), len(counts), 30))
    noise = random.normal(size=(len(signals), len(labels), 30))
    stages = np.float32(np.reshape(signals, (-1, 1, 1)) * centres[:, labels] + noise)
    return Support((tuple(stages),), labels, jnp.ones(len(labels), bool), len(counts))


def answers(support, queries, **options):
    learner = stage_ridge(Conv4(), **options)
    fit = jax.jit(learner.adapt)({}, support, KEY)
    return fit, jax.jit(learner.predict)({}, fit, Queries(queries.inputs, queries.mask), KEY)


def test_held_out_scores_equal_scikit_learns_refits():
    points, targets = np.split(np.random.default_rng(0).normal(size=(9, 7)), [5], axis=1)
    refits = [
        KernelRidge(0.3).fit(np.delete(points, i, 0), np.delete(targets, i, 0)).predict(points)[i]
        for i in range(9)
    ]
    inverse = np.linalg.inv(points @ points.T + 0.3 * np.eye(9))
    np.testing.assert_allclose(held_out(inverse, targets), refits, atol=1e-4)


def test_the_weights_approach_those_of_greatest_evidence():
    random = np.random.default_rng(0)
    factors = random.normal(size=(2, 40, 6)) / 6**0.5
    kernels = factors @ factors.mT

    def covariance(share):
        return share * kernels[0] + (1 - share) * kernels[1] + 1 + 0.1 * np.eye(40)

    targets = random.multivariate_normal(np.zeros(40), covariance(0.8), 300)
    best = minimize_scalar(
        lambda share: -multivariate_normal(cov=covariance(share)).logpdf(targets).sum(),
        bounds=(0, 1),
    )
    weights = stage_weights(jnp.ones(2), jnp.array(kernels), targets.T, jnp.ones(40), 0.1, 50)
    assert weights[0] == pytest.approx(best.x, abs=0.02)


def test_an_early_stage_takes_over_when_only_it_tells_the_classes_apart():
    support, queries = episode([10] * 4, [0.7, 0, 0]), episode([50] * 4, [0.7, 0, 0], 1)
    (fit, weighted), (_, fixed) = (answers(support, queries, weighting_steps=n) for n in (10, 0))
    accuracies = [(each.argmax(1) == queries.labels).mean() for each in (weighted, fixed)]
    assert fit.weights[0] > 0.8 and accuracies[0] > max(0.9, accuracies[1] + 0.2)


def test_transduction_helps_without_balanced_queries():
    support, queries = episode([2] * 4, [0.55]), episode([120, 50, 25, 5], [0.55], 1)
    alone, together = (
        (answers(support, queries, transductive=flag)[1].argmax(1) == queries.labels).mean()
        for flag in (False, True)
    )
    assert together > alone + 0.03


def test_a_class_of_one_image_is_not_drowned():
    queries = episode([40] * 3, [1.0], 1)
    predicted = answers(episode([1, 5, 30], [1.0]), queries)[1].argmax(1)
    assert (predicted[:40] == 0).mean() > 0.8 and (predicted == queries.labels).mean() > 0.9


@pytest.mark.parametrize(
    ("backbone", "widths"),
    [(ResNet18(4), [8, 16, 32, 64]), (VisionTransformer(8, 12, 2, 8), [24] * 4)],
)
def test_there_are_four_stages_and_the_last_holds_the_features(backbone, widths):
    images = jax.random.uniform(KEY, (3, 32, 32, 3))
    collections = jax.jit(backbone.init)(KEY, images)
    features, (stages,) = jax.jit(embed, static_argnums=0)(backbone, collections, images)
    assert [each.shape[1] for each in stages] == widths
    np.testing.assert_allclose(features, jax.jit(backbone.apply)(collections, images), atol=1e-5)
    np.testing.assert_allclose(stages[-1][:, : features.shape[1]], features, atol=1e-5)


def test_the_cache_serves_other_heads_and_never_a_stale_row(config, tmp_path, monkeypatch):
    def run(**settings):
        stored.clear()
        config.update_from_flattened_dict(settings)
        workdir = tmp_path / str(len(list(tmp_path.iterdir())))
        return fsl_jax.run(config, workdir, cache_dir=tmp_path).episodes[0]["loss"], len(stored)

    stored, put = [], Store.put
    monkeypatch.setattr(inputs, "_WORTH_CACHING", 0)
    monkeypatch.setattr(Store, "put", lambda *given: stored.extend(given[1]) or put(*given))
    toy_data.write_folders(root := tmp_path / "data/test", "abc", 6)
    config.data.path, config.train.steps, config.eval.shots = str(root.parent), 0, (2,)
    first, count = run()
    assert count == 18 and run(**{"learner.name": "stage_ridge"})[1] == 0
    Image.new("RGB", (16, 16), "red").save(root / "a/00.png")
    changed, count = run(**{"learner.name": "protonet"})
    assert count == 1 and not np.allclose(changed, first)
    assert run(seed=1)[1] == run(**{"data.image_size": 20})[1] == 18
    plain, count = run(seed=0, **{"data.image_size": 16, "resources.feature_cache_mb": 0})
    assert count == 0
    np.testing.assert_allclose(changed, plain, rtol=1e-4, atol=1e-6)


def test_the_longest_unused_database_makes_room(tmp_path):
    for name, age in (("old", 1), ("newer", 2)):
        (tmp_path / f"{name}.sqlite").write_bytes(bytes(400_000))
        os.utime(tmp_path / f"{name}.sqlite", (age, age))
    cache = FeatureCache(tmp_path, limit_mb=1)
    assert not cache.make_room(2**20 + 1) and len(list(tmp_path.iterdir())) == 2
    assert cache.make_room(500_000) and os.listdir(tmp_path) == ["newer.sqlite"]


def test_different_backbones_join_with_a_plus(config, tmp_path):
    config.backbone.resnet10.width, config.eval.shots = 4, (2,)
    config.train.update(steps=1, validation_episodes=0)
    for name in ("conv4", "resnet10"):
        config.backbone.name = name
        fsl_jax.run(config, tmp_path / name)
    config.backbone.weights = f"{tmp_path}/conv4+{tmp_path}/resnet10"
    config.learner.name, config.train.steps = "stage_ridge", 0
    (row,) = fsl_jax.run(config, tmp_path / "both").rows
    assert row["backbone"] == "conv4+resnet10" and row["accuracy"] > 0.6
    assert len(find_weights(config.backbone.weights).seen["folder"]) == 12
