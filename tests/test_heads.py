"""Heads on features against independent solvers. `make parity` adds EasyFSL."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import shift
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid, kneighbors_graph
from sklearn.preprocessing import normalize

from fsl_jax.augment import to_float
from fsl_jax.backbones import Conv4
from fsl_jax.evaluation.calibration import calibrated
from fsl_jax.learners import LEARNERS, pt_map, svm
from fsl_jax.learners.base import Queries, Support
from fsl_jax.parallel import Resources
from tests import toy_data

KEY, SCALED = jax.random.key(0), {"head": {"scale": 1.0}}


def clusters(ways, shots, width, seed=0, size=1.0):
    """A support set and 4 queries a class, around random centres."""
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(ways).repeat(shots), np.arange(ways).repeat(4)])
    points = random.normal(size=(ways, width))[labels] * 0.5 + random.normal(
        size=(len(labels), width)
    )
    points, count = np.float32(size * np.abs(points + 1)), ways * shots
    support = Support(points[:count], labels[:count], np.ones(count, bool), ways)
    return support, Queries(points[count:], np.ones(4 * ways, bool))


def of_length_one(support, queries):
    return support.replace(inputs=normalize(support.inputs)), queries._replace(
        inputs=normalize(queries.inputs)
    )


def solve(name, support, queries, **options):
    learner = LEARNERS[name](Conv4(), **options)

    @jax.jit
    def both(support, queries):
        return learner.predict(SCALED, learner.adapt(SCALED, support, KEY), queries, KEY)

    return np.exp(both(support, queries))


def slsqp(gram, one_hot, cost):
    """The SVM's dual in float64, on variables scaled to about 1."""
    scale = min(cost, 1 / gram.diagonal().mean())

    def objective(flat):
        weights = flat.reshape(one_hot.shape)
        slope = scale * weights @ gram
        return ((slope / 2 - one_hot) * weights).sum(), (slope - one_hot).ravel()

    sums = np.tile(np.eye(len(gram)), len(one_hot))
    found = minimize(
        objective,
        np.zeros(one_hot.size),
        jac=True,
        method="SLSQP",
        bounds=[(None, cost / scale * each) for each in one_hot.ravel()],
        constraints={"type": "eq", "fun": sums.__matmul__, "jac": lambda _: sums},
        options={"ftol": 1e-15, "maxiter": 2000},
    )
    return scale * found.x.reshape(one_hot.shape)


def svm_problem(*arguments, **options):
    support, _ = clusters(*arguments, **options)
    features = np.float64(support.inputs)
    return features @ features.T + np.eye(len(features)), np.float64(support.one_hot.T)


@pytest.mark.parametrize(("ways", "shots", "width"), [(5, 1, 64), (5, 5, 64), (3, 12, 6)])
@pytest.mark.parametrize("size", [0.1, 0.5, 8.0])
def test_the_svm_matches_a_general_solver(ways, shots, width, size):
    problems = [svm_problem(ways, shots, width, seed, size) for seed in range(2)]
    solver = jax.jit(jax.vmap(lambda *problem: svm.solve_dual(*problem, 0.1, 30)))
    for actual, problem in zip(
        solver(*map(np.stack, zip(*problems, strict=True))), problems, strict=True
    ):
        expected = slsqp(*problem, 0.1)
        np.testing.assert_allclose(actual, expected, atol=3e-3 * np.abs(expected).max())


@pytest.mark.parametrize("size", [0.4, 4.0])
def test_the_svms_gradient_matches_finite_differences_of_a_general_solver(size):
    gram, one_hot = svm_problem(4, 4, 24, size=size)
    random = np.random.default_rng(1)
    probe = random.normal(size=one_hot.shape)
    gradient = jax.grad(lambda g: (probe * svm.solve_dual(g, one_hot, 0.1, 30)).sum())(
        jnp.array(gram)
    )
    bounds = np.isclose(slsqp(gram, one_hot, 0.1), 0.1 * one_hot, atol=1e-9)
    assert 0 < bounds.mean() < 0.9, "the problem must have both tight and slack bounds"
    actual, expected, step = [], [], 1e-3 * size**2
    for _ in range(4):
        direction = random.normal(size=gram.shape)
        direction += direction.T
        above, below = (slsqp(gram + by * direction, one_hot, 0.1) for by in (step, -step))
        expected.append((probe * (above - below)).sum() / (2 * step))
        actual.append((gradient * direction).sum())
    np.testing.assert_allclose(actual, expected, atol=0.01 * np.abs(expected).max())


def test_the_svm_stays_finite_on_huge_features_that_two_classes_share():
    support, queries = clusters(5, 2, 2560, size=300)
    support.inputs[2] = support.inputs[0]
    assert np.isfinite(solve("metaoptnet", support, queries)).all()


@pytest.mark.parametrize("name", ["r2d2", "metaoptnet", "pt_map"])
def test_a_cpu_gets_no_batched_factorisation_to_deadlock_on(name):
    learner, (support, queries) = LEARNERS[name](Conv4()), clusters(3, 2, 8)

    def answer(inputs):
        adapted = learner.adapt(SCALED, support.replace(inputs=inputs), KEY)
        return learner.predict(SCALED, adapted, queries, KEY)

    text = jax.jit(jax.vmap(answer)).lower(np.stack([support.inputs] * 7)).as_text()
    calls = re.findall(r"@lapack.* : \(tensor<(\w+)>", text)
    assert calls and all(shape.count("x") == 2 for shape in calls)


def test_metaoptnet_scores_queries_with_the_svms_weights():
    support, queries = clusters(3, 4, 10)
    weights = slsqp(*svm_problem(3, 4, 10), 0.2) @ support.inputs
    expected = softmax(queries.inputs @ weights.T, axis=1)
    np.testing.assert_allclose(solve("metaoptnet", support, queries, cost=0.2), expected, atol=1e-3)


@pytest.mark.parametrize("width", [6, 100])
def test_ridge_matches_scikit_learn(width):
    support, queries = clusters(4, 5, width)
    ridge = Ridge(3.0, fit_intercept=False).fit(support.inputs, support.one_hot)
    expected = softmax(ridge.predict(queries.inputs), axis=1)
    np.testing.assert_allclose(solve("r2d2", support, queries, penalty=3.0), expected, atol=1e-5)


def test_simpleshot_is_the_nearest_centroid_after_cl2n():
    base, test = toy_data.image_set([6] * 5, prefix="base"), toy_data.image_set([20] * 4)
    learner, plain = (LEARNERS[name](Conv4(16)) for name in ("simpleshot", "protonet"))
    variables = jax.jit(learner.init, static_argnums=2)(KEY, to_float(base.images), 4)
    variables = calibrated(learner.calibrate, plain.encode, variables, base, Resources())
    base_features, features = (
        jax.jit(plain.encode)(variables, to_float(x.images)) for x in (base, test)
    )
    expected = normalize(features - base_features.mean(0))
    encoded = jax.jit(learner.encode)(variables, to_float(test.images))
    np.testing.assert_allclose(encoded, expected, atol=1e-4)
    support = Support(encoded[::5], test.labels[::5], np.ones(16, bool), 4)
    answers = solve("simpleshot", support, Queries(encoded, np.ones(80, bool))).argmax(1)
    nearest = NearestCentroid().fit(expected[::5], test.labels[::5])
    np.testing.assert_array_equal(answers, nearest.predict(expected))


def test_simpleshots_views_are_mirrored_and_shifted_copies():
    learner = LEARNERS["simpleshot"](Conv4(8), centre=False, views=4)
    plain = LEARNERS["protonet"](Conv4(8))
    images = np.random.default_rng(0).uniform(size=(3, 32, 32, 3)).astype("f")
    variables = jax.jit(learner.init, static_argnums=2)(KEY, images, 4)
    down, up = (shift(images, (0, by, by, 0), order=0, mode="nearest") for by in (2, -2))
    views = images, images[:, :, ::-1], down, up[:, :, ::-1]
    expected = normalize(sum(map(jax.jit(plain.encode), [variables] * 4, views)))
    np.testing.assert_allclose(jax.jit(learner.encode)(variables, images), expected, atol=1e-5)


def test_tims_first_step_follows_the_signs_of_the_papers_gradient():
    support, queries = of_length_one(*clusters(3, 2, 5))

    def answers(weights, points):
        return softmax(-7.5 * cdist(points, weights, "sqeuclidean"), axis=1)

    def objective(weights):
        known, guessed = answers(weights, support.inputs), answers(weights, queries.inputs)
        fit = -np.log(known[range(6), support.labels]).mean()
        marginal = -(guessed.mean(0) * np.log(guessed.mean(0))).sum()
        return 0.1 * fit - marginal - 0.1 * (guessed * np.log(guessed)).sum(1).mean()

    means, nudges = support.inputs.reshape(3, 2, 5).mean(1), 1e-6 * np.eye(15).reshape(15, 3, 5)
    signs = np.sign([objective(means + each) - objective(means - each) for each in nudges])
    expected = answers(means - 0.02 * signs.reshape(3, 5), queries.inputs)
    actual = solve("tim", support, queries, steps=1, learning_rate=0.02)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("handicap", [0, 300])
def test_balancing_evens_out_the_classes_even_where_exponentials_underflow(handicap):
    logits = 3 * np.random.default_rng(0).normal(size=(4, 22)) - [[handicap], [0], [0], [0]]
    mask = np.arange(22) < 20
    log_plan, _ = pt_map.balance(jnp.array(logits), mask, jnp.zeros((4, 1)))
    np.testing.assert_allclose(np.exp(log_plan)[:, mask].sum(1), 5, rtol=1e-3)
    # Only a scaling of rows and columns is allowed: one leaves no trace in double differences.
    np.testing.assert_allclose(np.diff(np.diff(log_plan - logits), axis=0), 0, atol=1e-3)


def test_pt_map_follows_the_papers_steps():
    support, queries = clusters(3, 2, 16)
    known, unknown = (normalize(np.sqrt(np.float64(x.inputs) + 1e-6)) for x in (support, queries))
    known, unknown = (normalize(each - each.mean(0)) for each in (known, unknown))
    means, labels = known.reshape(3, 2, 16).mean(1), np.eye(3)[support.labels]
    for _ in range(21):
        plan = np.exp(-10 * cdist(unknown, means, "sqeuclidean"))
        for _ in range(1000):
            plan = normalize(4 * normalize(plan, "l1", axis=0), "l1", axis=1)
        means += 0.2 * ((labels.T @ known + plan.T @ unknown) / 6 - means)
    np.testing.assert_allclose(solve("pt_map", support, queries), plan, atol=5e-3)


def test_laplacianshot_follows_the_papers_updates():
    support, queries = of_length_one(*clusters(3, 2, 16))
    distances = cdist(queries.inputs, support.inputs.reshape(3, 2, 16).mean(1), "sqeuclidean")
    links, expected = kneighbors_graph(queries.inputs, 2), softmax(-distances, axis=1)
    for _ in range(20):
        expected = softmax(-distances + 1.2 * links @ expected, axis=1)
    actual = solve("laplacianshot", support, queries, strength=1.2, rectify=False)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
