"""Features, online learners, the pool's model and the strategies, on feature matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import load_digits, make_circles
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

import fsl_jax
from fsl_jax.sequential import coverage, features, graph, judging, online, teaching, uncertainty
from fsl_jax.sequential.belief import Belief
from fsl_jax.sequential.catalog import ONLINE_LEARNERS, STRATEGIES
from fsl_jax.sequential.pool import Kernel, Pool, PoolModel
from fsl_jax.sequential.selection import Oracle, Situation, Strategy, batches, choose
from fsl_jax.sequential.self_training import fitted_scores, predict_others

KEY = jax.random.key(0)
DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS = (DIGITS + np.random.default_rng(0).normal(0, 0.1, DIGITS.shape)).astype("f")  # No ties.


@pytest.fixture(scope="module")
def pool():
    return Pool(DIGITS[:600], others=DIGITS[600:900])


def situation_of(pool, count):
    return Situation(pool, PoolModel(), 10, np.arange(count), LABELS[:count])


def test_straightening_undoes_slant_shift_and_size():
    image = np.zeros((40, 40))
    image[12:28, 18:22] = image[12:15, 14:26] = 1
    image = ndimage.gaussian_filter(image, 1)
    moved = ndimage.affine_transform(image, [[0.8, 0], [0.3, 0.8]], (5, -4), order=1)
    both = jax.jit(features.straightened)(np.stack([image, moved], -1))
    assert np.abs(both[..., 0] - both[..., 1]).max() < 0.12 and np.abs(image - moved).max() > 0.6


def test_directed_gradients_follow_sobel():
    image = np.random.default_rng(0).random((6, 7))
    down, across = (ndimage.sobel(image, axis, mode="constant")[..., None] for axis in (0, 1))
    cosines = np.cos(np.arctan2(down, across) - np.arange(8) * np.pi / 4)
    expected = np.hypot(down, across) * np.maximum(cosines, 0) ** 4
    np.testing.assert_allclose(features.directed_gradients(image, 8, 4), expected, atol=1e-5)


def test_an_images_features_are_its_own_and_finite_even_if_blank():
    images = np.random.default_rng(0).integers(0, 256, (70, 9, 12), np.uint8)
    images[0], images[1, 1:] = 0, 0
    every = fsl_jax.gradient_features(images)
    np.testing.assert_allclose(np.linalg.norm(every, axis=1), 1, atol=1e-2)
    np.testing.assert_allclose(
        fsl_jax.gradient_features(images[::-1].copy()), every[::-1], atol=1e-6
    )


def test_principal_components_match_scikit_learn():
    _, ours = features.principal_components(DIGITS[:500], 8, DIGITS[500:])
    theirs = PCA(8, svd_solver="full").fit(DIGITS[:500]).transform(DIGITS[500:])
    np.testing.assert_allclose(ours, theirs, atol=2e-2)


def one_by_one(learner, samples, labels):
    state, scores = learner.init(samples[:50], 10, len(samples)), []
    for sample, label in zip(samples, labels, strict=True):
        scores.append(learner.predict(state, sample))
        state = learner.update(state, sample, label)
    return state, np.array(scores)


@pytest.mark.parametrize("name", ONLINE_LEARNERS)
def test_a_stream_is_answered_as_one_by_one_and_before_each_label(name):
    learner, samples, labels = fsl_jax.online_learner(name), DIGITS[:700], LABELS[:700]
    said = online.answers(learner, samples, labels, 50, 10)
    np.testing.assert_array_equal(said, one_by_one(learner, samples, labels)[1][50:].argmax(1))
    assert (said != labels[50:]).mean() < 0.15
    for start in (50, 333):
        changed = np.r_[labels[:start], (labels[start:] + 1) % 10]
        again = online.answers(learner, samples, changed, 50, 10)
        np.testing.assert_array_equal(again[: start - 49], said[: start - 49])
        assert (again != said).any()


def scaled(samples):
    return (samples - samples[:50].mean(0)) / np.sqrt(samples[:50].var(0).sum())


def test_the_online_kernel_model_equals_a_refit_to_the_samples_of_low_margin():
    samples, labels = np.r_[DIGITS[:699], DIGITS[:1]], np.r_[LABELS[:699], LABELS[0]]
    learner = fsl_jax.online_learner(sharpness=0.5, warm_up=250, margin=0.7)
    state, scores = one_by_one(learner, samples, labels)
    leads = scores[range(700), labels] - np.where(np.eye(10)[labels], -np.inf, scores).max(1)
    kept = (np.arange(700) < 250) | (leads < 0.7)
    assert 256 < state.stored == kept.sum() < 600
    points = normalize(np.c_[scaled(DIGITS), np.full(len(DIGITS), 0.5)])
    refit = KernelRidge(0.03, kernel="poly", degree=5, gamma=0.5, coef0=0.5)
    refit.fit(np.r_[points[:699], points[:1]][kept], np.eye(10)[labels[kept]])
    actual = [learner.predict(state, sample) for sample in DIGITS[700:750]]
    np.testing.assert_allclose(actual, refit.predict(points[700:750]), atol=1e-3)


def test_the_online_kernel_model_takes_any_features_and_stops_when_full():
    samples, labels = make_circles(300, factor=0.3, noise=0.05, random_state=0)
    said = online.answers(fsl_jax.online_learner(sharpness=0.5, most=100), samples, labels, 50, 2)
    assert (said == labels[50:]).mean() > 0.97


def test_knn_matches_scikit_learn():
    learner = fsl_jax.online_learner("knn")
    state, _ = one_by_one(learner, DIGITS[:100], LABELS[:100])
    votes = np.array([learner.predict(state, sample) for sample in DIGITS[100:120]])
    theirs = KNeighborsClassifier(3, weights=lambda d: d**-2).fit(DIGITS[:100], LABELS[:100])
    np.testing.assert_allclose(
        normalize(votes, "l1"), theirs.predict_proba(DIGITS[100:120]), atol=1e-4
    )


def test_the_linear_steps_follow_worked_examples():
    sample, examples = jnp.array([2.0]), jnp.array([[-1.0], [1.0]])  # Inputs are (2, 0.3).

    def after_one_step(name, **options):
        learner = fsl_jax.online_learner(name, **options)
        return learner.predict(learner.update(learner.init(examples, 3, 1), sample, 1), sample)

    np.testing.assert_allclose(
        after_one_step("passive_aggressive", cost=9), [-0.5, 0.5, 0], atol=1e-6
    )
    np.testing.assert_allclose(
        after_one_step("passive_aggressive", cost=0.1), [-0.409, 0.409, 0], atol=1e-6
    )
    np.testing.assert_allclose(
        after_one_step("softmax", rate=0.3), [-0.409, 0.818, -0.409], atol=1e-6
    )


def test_neighbours_are_exact():
    points = scaled(DIGITS)
    rows, distances = graph.nearest(points[:200], points)
    expected = cdist(points[:200], points, "sqeuclidean")
    np.testing.assert_array_equal(rows, expected.argsort(1)[:, :6])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :6], atol=1e-5)


def test_the_coordinates_are_noise_after_the_whole_walk(pool):
    step = np.float64(graph.transition_matrix(pool.neighbours).toarray())
    noise = np.random.RandomState(0).normal(size=(600, 64))
    expected = normalize(np.linalg.matrix_power(step, 200) @ (noise + step @ noise))
    np.testing.assert_allclose(pool.points.coordinates, expected, atol=0.02)


def test_the_belief_is_a_gaussian_process(pool):
    belief = Belief.prior(Kernel(0.5, 0.01, 0.0), pool.points, 10)
    for rows in np.split(np.arange(370), [260, *range(270, 370, 10)]):
        belief = belief.told(rows, LABELS[rows])
    process = GaussianProcessRegressor(RBF(1.0), alpha=0.01, optimizer=None)
    process.fit(np.array(pool.features[:370]), np.eye(10)[LABELS[:370]])
    mean, covariance = process.predict(np.array(pool.features), return_cov=True)
    np.testing.assert_allclose(belief.scores, mean, atol=1e-3)
    np.testing.assert_allclose(belief.variances, covariance[..., 0].diagonal(), atol=1e-4)
    np.testing.assert_allclose(
        belief.covariance(jnp.arange(500, 600)), covariance[500:, 500:, 0], atol=1e-4
    )


def test_the_incremental_model_equals_a_refit_at_every_stage(pool):
    model = PoolModel(graph_weights=(0.1, 0.0), graph_until=(30,))
    situation = Situation(pool, model, 10, np.arange(20), LABELS[:20])
    for count in (30, 40, 50):
        _ = situation.belief
        situation = situation.told(np.arange(count - 10, count), LABELS[count - 10 : count])
        known = pool.points.take(np.arange(count))
        (refit,) = fitted_scores(
            (model.kernel(count),), known, np.eye(10)[LABELS[:count]], pool.points
        )
        np.testing.assert_allclose(situation.belief.scores, refit, atol=5e-3)


@pytest.mark.parametrize("most", [40, 2000])
def test_the_own_classifier_learns_its_surest_hard_guesses(most, pool):
    model = PoolModel(graph_weights=(0.1, 0.0), graph_until=(10,), guesses=most)
    points, coordinates = (np.array(each, float) for each in pool.points)

    def fit(rows, labels, weight, asked=points):
        matrix = np.exp(-0.15 * cdist(np.r_[points[rows], asked], points[rows], "sqeuclidean"))
        if weight:
            matrix += weight * np.exp(
                -cdist(np.r_[coordinates[rows], coordinates], coordinates[rows], "sqeuclidean")
            )
        ridge = KernelRidge(0.01, kernel="precomputed").fit(matrix[: len(rows)], np.eye(10)[labels])
        return ridge.predict(matrix[len(rows) :])

    plain, with_graph = (fit(np.arange(30), LABELS[:30], weight) for weight in (0, 0.1))
    guesses, leads = (plain + with_graph).argmax(1), np.diff(np.sort(plain + with_graph))[:, -1] / 2
    added = sorted(
        (i for i in range(30, 600) if leads[i] > 0.3), key=lambda i: plain[i, guesses[i]]
    )[:most]
    expected = fit(
        np.r_[:30, added], np.r_[LABELS[:30], guesses[added]], 0, pool.other_points.features
    )
    np.testing.assert_allclose(
        predict_others(pool, model, np.arange(30), LABELS[:30], 10), expected, atol=5e-3
    )


def test_samples_outside_the_pool_affect_nothing(pool):
    alone = Pool(DIGITS[:600], others=DIGITS[600:610])
    np.testing.assert_array_equal(alone.points.coordinates, pool.points.coordinates)
    for few, many in zip(alone.other_points, pool.other_points, strict=True):
        np.testing.assert_allclose(few, many[:10], atol=1e-5)


@pytest.mark.parametrize("name", STRATEGIES)
def test_labels_not_yet_revealed_change_no_choice(name, pool):
    def chosen(labels):
        oracle = Oracle(labels, 60)
        start = Situation(pool, PoolModel(), 10, np.arange(20), oracle(np.arange(20)))
        rows = np.concatenate([np.arange(20), *batches(STRATEGIES[name](), start, oracle, 60, KEY)])
        assert oracle.spent == len(set(rows)) == 60
        return rows

    rows = chosen(LABELS[:600])
    changed = np.where(np.isin(np.arange(600), rows[:40]), LABELS[:600], 9 - LABELS[:600])
    np.testing.assert_array_equal(chosen(changed)[:50], rows[:50])


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_pool_of_duplicates_is_exhausted_from_no_label(name):
    samples, labels = DIGITS[:4].repeat(5, 0), LABELS[:4].repeat(5)
    rows = fsl_jax.select(samples, labels.__getitem__, classes=10, budget=20, strategy=name)
    assert sorted(rows) == list(range(20))


def test_uncertainty_rankings(pool):
    situation = situation_of(pool, 20)
    scores = np.float64(situation.belief.scores)[20:]
    values = {
        "margin": np.diff(np.sort(scores)[:, -2:])[:, 0],
        "entropy": -stats.entropy(softmax(10 * scores, 1), axis=1),
    }
    for name, value in values.items():
        np.testing.assert_array_equal(
            choose(STRATEGIES[name](), situation, 10, KEY)[0], 20 + value.argsort()[:10]
        )
    noise = np.random.default_rng(0).normal(size=(5, 10))
    drawn = softmax(10 * (scores + 0.2 * noise[:, None]), 2)
    expected = stats.entropy(drawn.mean(0), axis=1) - stats.entropy(drawn, axis=2).mean(0)
    np.testing.assert_allclose(
        uncertainty.information(scores, jnp.full(580, 0.04), noise), expected, atol=1e-4
    )


def test_a_shortlist_hardly_changes_the_choice_and_is_renewed_when_half_used(monkeypatch):
    monkeypatch.setattr(uncertainty, "_SETTLED", 250)
    made, about = [], Belief.about
    monkeypatch.setattr(Belief, "about", lambda *given: made.append(len(given[1])) or about(*given))
    lists = [
        fsl_jax.select(
            DIGITS,
            LABELS.__getitem__,
            classes=10,
            budget=400,
            initial=np.arange(250),
            strategy=uncertainty.diverse_margin(candidates=60, shortlist=size),
        )
        for size in (0, 1000, 100)
    ]
    exact, ample, tight = map(set, lists)
    assert len(exact - ample) <= 3 and len(exact - tight) <= 3 and made == [1000, 100, 100, 100]


def test_variance_reduction_is_greedy():
    covariance, expected = np.exp(-cdist(scaled(DIGITS)[:30], scaled(DIGITS)[:30])), []

    def left(rows):
        explained = covariance[:, rows] @ np.linalg.solve(
            covariance[rows][:, rows] + 0.1 * np.eye(len(rows)), covariance[rows]
        )
        return np.trace(covariance - explained)

    for _ in range(5):
        expected.append(min({*range(30)} - {*expected}, key=lambda row: left([*expected, row])))
    assert uncertainty.most_explaining(covariance, jnp.ones(30, bool), 0.1, 5).tolist() == expected


def test_badge_draws_by_the_squared_distance_between_gradients():
    random = np.random.default_rng(0)
    scores, points = 0.1 * random.random((6, 3)), random.normal(size=(6, 2))
    errors = softmax(10 * scores, 1) - np.eye(3)[scores.argmax(1)]
    gradients = (errors[:, :, None] * points[:, None]).reshape(6, -1)
    first = np.linalg.norm(gradients, axis=1).argmax()
    draw = jax.vmap(lambda key: uncertainty._badge(scores, points, jnp.ones(6, bool), key, 2, 6))
    picks = np.asarray(draw(jax.random.split(KEY, 4000)))
    chances = ((gradients - gradients[first]) ** 2).sum(1)
    assert (picks[:, 0] == first).all()
    np.testing.assert_allclose(
        np.bincount(picks[:, 1], minlength=6) / 4000, chances / chances.sum(), atol=0.03
    )


def test_k_centre_takes_the_farthest(pool):
    points, expected = np.array(pool.features[:, :50]), list(range(20))
    for _ in range(10):
        expected.append(cdist(points, points[expected]).min(1).argmax())
    assert choose(coverage.k_centre(), situation_of(pool, 20), 10, KEY)[0].tolist() == expected[20:]


def test_typiclust_takes_the_densest_of_the_largest_clusters_without_a_label(pool):
    rows, (_, clusters) = choose(coverage.typiclust(), situation_of(pool, 20), 10, KEY)
    clusters, points = np.asarray(clusters), np.array(pool.features)
    sizes = np.bincount(clusters) * ~np.isin(np.arange(30), clusters[:20])
    sparsity = np.sort(cdist(points, points))[:, :6].mean(1)
    largest = np.argsort(-sizes, kind="stable")[:10]
    assert rows.tolist() == [np.where(clusters == c, sparsity, np.inf).argmin() for c in largest]


def test_teaching_picks_what_most_helps_a_nearest_neighbour():
    points, guesses = scaled(DIGITS)[:100], LABELS[:100]

    def agreement(rows):
        return KNeighborsClassifier(1).fit(points[rows], guesses[rows]).score(points, guesses)

    pupil = teaching.first_pupil(points, np.arange(5), KEY, 100)
    (row,), pupil = teaching.teach(pupil, points, guesses, np.arange(5, 100)[None])
    best = max(agreement([*range(5), each]) for each in range(5, 100))
    assert agreement([*range(5), int(row)]) == best
    assert (guesses[pupil.nearest] == guesses[pupil.probes]).mean() == pytest.approx(best)


@pytest.mark.parametrize("present", [(3, 7), (0, 4, 9)])
def test_the_linear_classifier_gives_absent_classes_no_chance(present):
    points, rows = scaled(DIGITS), np.flatnonzero(np.isin(LABELS, present))
    logits = teaching.Linear(1.0, 100).logits(jnp.array(points), rows, LABELS[rows], 10)
    expected = LogisticRegression().fit(points[rows], LABELS[rows]).predict_proba(points)
    np.testing.assert_allclose(softmax(logits, 1)[:, present], expected, atol=1e-3)


def test_teaching_exhausts_a_pool_past_its_linear_stage():
    rows = fsl_jax.select(
        DIGITS[:350],
        LABELS.__getitem__,
        classes=10,
        budget=350,
        initial=np.arange(250),
        strategy="judges",
    )
    assert sorted(rows) == list(range(350))


def test_the_svm_judge_is_scikit_learns_and_one_class_is_no_error():
    known, asked, labels = DIGITS[:200] / 16, DIGITS[200:] / 16, LABELS[:200]
    lone, *ours = judging.common_predictions("svm", known, labels, asked, [1, 50, 200])
    for count, answers in zip((50, 200), ours, strict=True):
        np.testing.assert_array_equal(
            answers, SVC(C=10, gamma=0.02).fit(known[:count], labels[:count]).predict(asked)
        )
    assert (lone == labels[0]).all()


def test_the_oracle_stops_at_the_budget_and_a_strategy_cannot_repeat(pool):
    oracle = Oracle(LABELS, 3)
    oracle(np.arange(2))
    with pytest.raises(fsl_jax.UserError, match="budget is 3"):
        oracle(np.arange(2))
    with pytest.raises(fsl_jax.UserError, match="2 different rows that have no label"):
        choose(Strategy(lambda *_: (np.array([0, 99]), None)), situation_of(pool, 20), 2, KEY)
