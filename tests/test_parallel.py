import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fsl_jax import parallel
from fsl_jax.augment import Augmentation
from fsl_jax.backbones import Conv4, ResNet12
from fsl_jax.data.feeders import Batch, make_feeder
from fsl_jax.data.sampling import EpisodeSampler, Shape
from fsl_jax.evaluation.episodes import Evaluator
from fsl_jax.learners.protonet import protonet
from fsl_jax.parallel import Resources
from fsl_jax.training import objectives
from fsl_jax.training.step import initial_state, make_step
from tests import toy_data

IMAGES, SHAPE = toy_data.image_set([40] * 12), Shape(7, 4, 15)
SAMPLE = EpisodeSampler(IMAGES, SHAPE, 0, "test")


@pytest.mark.parametrize(
    ("count", "devices", "chunk_size"), [(7, 1, 1), (7, 4, 1), (7, 3, 2), (1, 4, 0), (11, 2, 0)]
)
def test_the_mean_gradient_ignores_layout_and_padding(count, devices, chunk_size):
    points = np.random.default_rng(0).normal(size=(count, 3)).astype("f")
    plan = parallel.make_plan(count, lambda: 1, Resources(devices, chunk_size))

    def loss(shared, point):
        return ((shared[0] - point) ** 2).sum(), point

    mean_gradient = jax.jit(
        lambda points: parallel.mean_gradient(plan, loss, jnp.ones(3), (), points)
    )
    (value, mean), gradient = mean_gradient(points[plan.numbers(0, count)])
    np.testing.assert_allclose(value, ((1 - points) ** 2).sum(1).mean(), rtol=1e-5)
    np.testing.assert_allclose(mean, points.mean(0), atol=1e-6)
    np.testing.assert_allclose(gradient, 2 * (1 - points.mean(0)), rtol=1e-5)


def test_the_chunk_size_follows_the_memory_that_an_episode_needs():
    def plan(side):
        square = jax.ShapeDtypeStruct((side, side), "f")
        return parallel.make_plan(64, lambda: parallel.working_bytes(jnp.sin, square), Resources(1))

    assert [plan(side).chunk_size for side in (8, 1024, 8192)] == [64, 8, 1]


@pytest.mark.parametrize(
    "objective",
    [
        objectives.episodic(protonet(Conv4(8)), SHAPE, Augmentation(flip=True)),
        objectives.supervised(ResNet12(2, drop_size=2), 7, 1e-3, [Augmentation()]),
    ],
    ids=["episodic", "supervised"],
)
def test_devices_that_share_one_groups_images_take_the_same_step(objective):
    rows, labels = SAMPLE(np.arange(1))
    batch, optimizer = Batch(IMAGES.images[rows], labels), optax.sgd(0.1)
    group = Batch(batch.images[0], labels[0])
    variables = jax.jit(objective.init)(jax.random.key(0), group.images / np.float32(255))
    results = []
    for devices in (1, 4):  # 133 images do not divide by 4.
        step, plan = make_step(objective, optimizer, variables, group, 1, Resources(devices))
        assert plan.mesh.size == devices
        results.append(
            step(initial_state(variables, optimizer), batch, np.uint32(0), np.int32(1), np.int32(2))
        )
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-3, atol=2e-5), *results)


@pytest.mark.parametrize("feeder", ["device", "stream"])
def test_feeders_give_the_drawn_pixels_in_order(feeder):
    plan = parallel.make_plan(4, lambda: 1, Resources())
    draws = [SAMPLE(np.arange(i, i + 4)) for i in range(12)]
    batches = make_feeder(IMAGES.images, plan.sharded, Resources(feeder=feeder))(draws)
    for draw, batch in zip(draws, batches, strict=True):
        np.testing.assert_array_equal(batch.images, IMAGES.images[draw.indices])
        np.testing.assert_array_equal(batch.labels, draw.labels)
        assert len(batch.images.devices()) == 4


def test_features_over_the_budget_are_scored_in_blocks_with_the_same_results():
    learner = protonet(Conv4(4))._replace(encode=lambda _, images: images.reshape(len(images), -1))
    episodes, variables = [SAMPLE.first(13)], {"head": {}}
    whole, blocked = (
        Evaluator(learner, variables, IMAGES.images, episodes, 0, Resources(budget_mb=budget))
        for budget in (100, 1)
    )
    assert len(whole._map._blocks) == 1 < len(blocked._map._blocks)
    np.testing.assert_allclose(blocked(variables)[0][:2], whole(variables)[0][:2], atol=1e-5)
