"""What every learner promises. A new entry in `LEARNERS` is tested here without more ado."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fsl_jax.augment import Augmentation, to_float
from fsl_jax.backbones import Conv4
from fsl_jax.data.feeders import make_feeder
from fsl_jax.data.sampling import BatchSampler, EpisodeSampler, Shape
from fsl_jax.evaluation.episodes import Evaluator, split_episode
from fsl_jax.learners import LEARNERS
from fsl_jax.learners.base import Queries, Support
from fsl_jax.parallel import Resources
from fsl_jax.training import objectives
from fsl_jax.training.step import initial_state, make_step
from tests import toy_data
from tests.conftest import release_programs

SHAPE = Shape(3, 2, 4)
TRAIN, TEST = toy_data.image_set([12] * 40, prefix="train"), toy_data.image_set([12] * 8)
EPISODES = EpisodeSampler(TEST, SHAPE, 0, "test").first(21)
BACKBONE, ONE_DEVICE = Conv4(16), Resources(devices=1, chunk_size=1)
KEY = jax.random.key(0)

QUICK = {
    "maml": {"inner_steps": 2, "inner_rate": 0.2},
    "anil": {"inner_rate": 0.2},
    "finetune": {"epochs": 10, "learning_rate": 0.03},
    "meta_sgd": {"inner_rate": 0.2},
    "reptile": {"inner_steps": 3, "inner_rate": 0.08},
    "relation": {"width": 16},
    "large_margin": {"steps": 5},
    "meta_finetune": {
        "width": 12,
        "meta_epochs": 1,
        "inner_rate": 1e-3,
        "test_epochs": 1,
        "test_clean_copies": 1,
        "test_augmented_copies": 0,
    },
    "multi_head": {"test_epochs": 1, "test_views": 1, "test_rounds": 2},
    "soft_pseudo_label": {"epochs": 20, "teaching_epochs": 3},
    "tim": {"steps": 50, "learning_rate": 3e-3},
}
VARIANTS = [
    *((name, {}) for name in LEARNERS),
    ("maml", {"transductive": True}),
    ("finetune", {"tune": "last_block"}),
    ("finetune", {"tune": "last_block", "transductive": True}),
    ("finetune", {"tune": "frozen", "views": 2, "epochs": 40}),
    ("finetune", {"tune": "frozen", "propagate": True, "entropy": 0.1}),
]


@pytest.fixture(
    scope="module",
    params=VARIANTS,
    ids=lambda each: (
        "-".join([each[0], *map(str, each[1].values())]) + "".join(f"-{k}" for k in each[1])
    ),
)
def learner(request):
    name, options = request.param
    yield LEARNERS[name](BACKBONE, **QUICK.get(name, {}) | options)
    release_programs()


def counted(function, calls):
    def wrapper(*arguments):
        calls.append(function)
        return function(*arguments)

    return wrapper


def trainee(learner):
    """The learner, or the name of the classifier under which its backbone is trained."""
    return learner if learner.rehearse else learner.classifier


def objective_of(learner):
    augment = Augmentation(shift=1)
    if not isinstance(learner, str):
        return objectives.episodic(learner, SHAPE, augment), EpisodeSampler(
            TRAIN, SHAPE, 0, "train"
        )
    return objectives.supervised(BACKBONE, 40, 1e-3, [augment], 0, learner), BatchSampler(
        TRAIN, 18, 0
    )


@functools.cache
def train(learner, steps, resources, optimizer=optax.adam):
    """The variables before and after, and how often the step was compiled."""
    objective, sample = objective_of(learner)
    before = jax.jit(objective.init)(KEY, to_float(TRAIN.images[:2]))
    rows, labels = sample(np.arange(1))
    group = objectives.Batch(TRAIN.images[rows[0]], labels[0])
    step, plan = make_step(objective, optimizer(1e-2), before, group, 3, resources)
    state = jax.device_put(initial_state(before, optimizer(1e-2)), plan.replicated)
    draws = (sample(plan.numbers(3 * i, 3 * i + 3)) for i in range(steps))
    for i, batch in enumerate(make_feeder(TRAIN.images, plan.sharded, resources)(draws)):
        state, _ = jax.block_until_ready(
            step(state, batch, np.uint32(0), np.int32(i), np.int32(steps))
        )
    return *jax.device_get((before, state.variables)), step._cache_size()


@functools.cache
def trained(learner):
    before, after, compilations = train(trainee(learner), 150, ONE_DEVICE)
    if not learner.rehearse:
        head = {
            "head": jax.jit(learner.init, static_argnums=2)(KEY, TEST.images[:2] / 255, 3)["head"]
        }
        before, after = before | head, after | head
    return before, after, compilations


@functools.cache
def solver(learner):
    @jax.jit
    def solve(variables, support, queries):
        support = support.replace(inputs=learner.encode(variables, support.inputs))
        queries = queries._replace(inputs=learner.encode(variables, queries.inputs))
        return learner.predict(variables, learner.adapt(variables, support, KEY), queries, KEY)

    return functools.partial(solve, trained(learner)[1])


def assert_same_answers(actual, expected):
    np.testing.assert_allclose(np.exp(actual), np.exp(expected), rtol=5e-3, atol=1e-4)


def first_episode():
    images = to_float(jnp.array(TEST.images[EPISODES.draw.indices[0]]))
    return split_episode(images, EPISODES.draw.labels[0], SHAPE)[:2]


def test_it_learns_and_compiles_once(learner):
    before, after, compilations = trained(learner)
    calls = []
    spy = learner._replace(
        **{name: counted(getattr(learner, name), calls) for name in ("encode", "adapt", "predict")}
    )
    evaluate = Evaluator(spy, before, TEST.images, [EPISODES], 0, ONE_DEVICE)
    untrained = evaluate(before)[0].accuracy.mean()
    with jax.no_tracing():
        accuracy = evaluate(after)[0].accuracy.mean()
    assert accuracy > max(0.65, untrained + 0.05)
    # One trace estimates the memory, and one is compiled.
    assert calls.count(learner.adapt) == calls.count(learner.predict) == 2
    assert compilations == 1


def test_its_transduction_claim_is_true(learner):
    support, queries = first_episode()
    others_changed = queries._replace(inputs=queries.inputs.at[1:].multiply(0.2))
    first, again = solver(learner)(support, queries), solver(learner)(support, others_changed)
    np.testing.assert_allclose(jnp.exp(first).sum(1), 1, rtol=1e-5)
    assert (not np.allclose(first[0], again[0], atol=1e-4)) == learner.transductive


def test_the_order_of_queries_does_not_matter(learner):
    support, queries = first_episode()
    reverse = solver(learner)(support, queries._replace(inputs=queries.inputs[::-1]))
    assert_same_answers(reverse[::-1], solver(learner)(support, queries))


def test_padding_changes_nothing(learner):
    support, queries = first_episode()
    junk, unmarked = jax.random.uniform(KEY, (7, 16, 16, 3)), jnp.zeros(7, bool)
    padded_support = Support(
        jnp.concatenate([support.inputs, junk]),
        jnp.pad(support.labels, (0, 7)),
        jnp.concatenate([support.mask, unmarked]),
        SHAPE.ways,
    )
    padded_queries = Queries(*map(jnp.concatenate, zip(queries, (junk, unmarked), strict=True)))
    padded = solver(learner)(padded_support, padded_queries)
    assert_same_answers(padded[:-7], solver(learner)(support, queries))


@functools.cache
def plain_scores(learner):
    variables = trained(learner)[1]
    return Evaluator(learner, variables, TEST.images, [EPISODES], 0, ONE_DEVICE)(variables)[0]


def test_scrambled_query_labels_change_no_prediction(learner):
    variables, labels = trained(learner)[1], EPISODES.draw.labels.copy()
    size = SHAPE.support_size
    labels[:, size:] = np.random.default_rng(0).permuted(labels[:, size:], axis=1)
    scrambled = EPISODES._replace(draw=EPISODES.draw._replace(labels=labels))
    (scores,) = Evaluator(learner, variables, TEST.images, [scrambled], 0, ONE_DEVICE)(variables)
    np.testing.assert_array_equal(scores.predictions, plain_scores(learner).predictions)
    assert scores.accuracy.mean() < 0.5


def test_chunks_devices_and_feeder_do_not_change_scores(learner):
    variables = trained(learner)[1]
    resources, plain = Resources(devices=2, chunk_size=4, feeder="stream"), plain_scores(learner)
    (spread,) = Evaluator(learner, variables, TEST.images, [EPISODES], 0, resources)(variables)
    # Rounding can tip a ReLU or a pooling window, which gradient steps then amplify.
    assert np.median(np.abs(spread.loss - plain.loss)) < 1e-4
    np.testing.assert_allclose(spread.loss, plain.loss, atol=0.05)
    assert np.abs(spread.accuracy - plain.accuracy).mean() < 0.01


def test_chunks_devices_and_feeder_do_not_change_a_step(learner):
    learner = trainee(learner)
    start, plain, _ = train(learner, 1, ONE_DEVICE, optax.sgd)
    _, spread, _ = train(learner, 1, Resources(devices=2, chunk_size=2, feeder="stream"), optax.sgd)
    for before, expected, actual in zip(*map(jax.tree.leaves, (start, plain, spread)), strict=True):
        change = np.abs(expected - before).max()
        np.testing.assert_allclose(actual, expected, atol=2e-3 * change + 3e-7)
