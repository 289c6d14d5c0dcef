"""The fused layers against the textbook order of operations."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import binary_opening

from fsl_jax.backbones import Conv4, ResNet10, ResNet12
from fsl_jax.backbones.dropblock import drop_blocks
from fsl_jax.backbones.layers import TRAINING, ConvNorm
from fsl_jax.backbones.pooling import max_pool_2x2, max_pool_3x3
from fsl_jax.learners.base import apply_backbone
from tests.test_convolution import assert_close, plain

RANDOM = np.random.default_rng(0)
MASK = np.array([True, True, False, True, False])


def textbook(params, maps, mean=None, variance=None):
    outputs = plain(maps, params["kernel"])
    if mean is None:
        mean, variance = outputs[MASK].mean((0, 1, 2)), outputs[MASK].var((0, 1, 2))
    normalised = (outputs - mean) / jnp.sqrt(variance + 1e-5) * params["scale"] + params["bias"]
    return nn.max_pool(normalised, (2, 2), (2, 2))


@pytest.mark.parametrize("shape", [(8, 6, 3), (8, 8, 1), (7, 9, 3), (6, 7, 5)])
def test_pooling_before_normalising_changes_nothing(shape):
    maps = RANDOM.normal(1, 1, (5, *shape)).astype("f")
    layer = ConvNorm(6, pool=True)
    variables = layer.init(jax.random.key(0), maps, None)
    params = variables["params"] | {
        "scale": jnp.array([1, -1, 0.5, -2, 3, -0.1]),
        "bias": jnp.arange(6.0),
    }

    def ours(params, maps):
        return layer.apply(variables | {"params": params}, maps, MASK)

    def with_gradient(function):
        loss = jax.grad(lambda *arguments: jnp.sin(function(*arguments)).sum(), (0, 1))
        return jax.jit(lambda *arguments: (function(*arguments), loss(*arguments)))(params, maps)

    assert_close(with_gradient(ours), with_gradient(textbook))

    _, updated = layer.apply(variables | {"params": params}, maps, MASK, mutable="batch_stats")
    outputs = np.asarray(plain(maps, params["kernel"]))[MASK]
    running = {
        "mean": 0.1 * outputs.mean((0, 1, 2)),
        "variance": 0.9 + 0.1 * outputs.var((0, 1, 2), ddof=1),
    }
    assert_close(updated["batch_stats"], running)
    assert_close(
        layer.apply(updated | {"params": params}, maps, None), textbook(params, maps, **running)
    )


def test_a_single_value_leaves_the_running_statistics_alone():
    layer, maps = ConvNorm(4), np.ones((2, 1, 1, 4), "f")
    variables = layer.init(jax.random.key(0), maps, None)
    _, updated = layer.apply(variables, maps, np.array([True, False]), mutable="batch_stats")
    jax.tree.map(np.testing.assert_array_equal, updated["batch_stats"], variables["batch_stats"])


def test_only_the_first_of_tied_maxima_gets_the_gradient():
    gradient = jax.grad(lambda x: max_pool_2x2(x).sum())(
        jnp.array([[0.0, 1], [1, 1]])[None, ..., None]
    )
    np.testing.assert_array_equal(gradient[0, ..., 0], [[0, 1], [0, 0]])


@pytest.mark.parametrize("sides", [(8, 8), (7, 10), (1, 2)])
def test_the_resnet_pool_matches_flax(sides):
    maps = RANDOM.uniform(size=(2, *sides, 3)).astype("f")
    expected = nn.max_pool(maps, (3, 3), (2, 2), ((1, 1), (1, 1)))
    np.testing.assert_array_equal(max_pool_3x3(maps), expected)


@pytest.mark.parametrize(
    ("backbone", "size", "features", "parameters"),
    [
        (Conv4(), 28, 64, 112_832),
        (Conv4(), 32, 256, 112_832),
        (Conv4(), 84, 1600, 112_832),
        (Conv4(strided=True), 28, 64, 112_832),
        (ResNet10(), 224, 512, 4_905_792),
        (ResNet12(), 84, 16_000, 12_424_320),
        (ResNet12(), 32, 2560, 12_424_320),
        (ResNet12(pooled=True), 84, 640, 12_424_320),
    ],
)
def test_sizes_are_the_published_ones(backbone, size, features, parameters):
    images = jnp.zeros((2, size, size, 3))
    output, variables = jax.eval_shape(backbone.init_with_output, jax.random.key(0), images)
    assert output.shape == (2, features)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == parameters


@pytest.mark.parametrize("size", [1, 2, 5])
def test_dropblock_drops_whole_squares_at_its_rate_and_keeps_the_mean(size):
    maps = np.array(drop_blocks(jnp.ones((5, 10, 10, 800)), MASK, jax.random.key(0), 0.05, size))
    dropped = maps == 0
    np.testing.assert_array_equal(binary_opening(dropped, np.ones((1, size, size, 1))), dropped)
    assert dropped.mean() == pytest.approx(0.05, rel=0.1)
    assert maps[MASK].mean() == pytest.approx(1, rel=1e-5)


def test_resnet12_drops_only_in_training_and_dropblock_rises():
    backbone, images = ResNet12(2, drop_rate=0.3, drop_size=1), RANDOM.random((5, 32, 32, 3), "f")
    variables = jax.jit(backbone.init)(jax.random.key(0), images)

    @jax.jit
    def dropped_share(extra):
        return (apply_backbone(backbone, variables | extra, images, MASK)[0] == 0).mean()

    assert dropped_share({}) == 0
    for progress, rate in ((0.0, 0), (1 / 6, 0.15), (0.9, 0.3)):
        training = {TRAINING: {"key": jax.random.key(1), "progress": progress}}
        assert dropped_share(training) == pytest.approx(rate, abs=0.05)
