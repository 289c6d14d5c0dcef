"""Each method's arithmetic against an independent calculation. `make parity` adds PyTorch."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from sklearn.metrics import log_loss

from fsl_jax import losses
from fsl_jax.backbones import Conv4
from fsl_jax.learners import classifiers, tuning
from fsl_jax.learners.base import Queries, Support
from fsl_jax.learners.finetune import finetune
from fsl_jax.learners.maml import anil, maml, meta_sgd, reptile
from fsl_jax.learners.matching import matching
from fsl_jax.learners.protonet import protonet
from fsl_jax.learners.sgd import dampened_sgd
from fsl_jax.learners.tuning import minibatches
from tests import toy_data

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
LABELS = np.array([0, 0, 0, 1, 2, 2])


class Smooth(nn.Module):
    """A backbone without kinks, for finite differences."""

    @nn.compact
    def __call__(self, inputs, batch_mask):
        return jnp.tanh(nn.Dense(5)(inputs))


def episode(*shape, offset=0):
    inputs = (RANDOM.uniform(size=(10, *shape)) + offset).astype("f")
    return Support(jnp.array(inputs[:6]), jnp.array(LABELS), jnp.ones(6, bool), 3), Queries(
        inputs[6:], np.ones(4, bool)
    )


@pytest.mark.parametrize("offset", [0, 300])
def test_protonet_scores_squared_distances_to_class_means(offset):
    support, queries = episode(8, offset=offset)
    learner = protonet(Smooth(), scale=3.0, learn_scale=True, per_feature=True)
    variables = {"head": {"scale": 2.0}}
    actual = learner.predict(variables, learner.adapt(variables, support, KEY), queries, KEY)
    means = [np.float64(support.inputs)[label == LABELS].mean(0) for label in range(3)]
    expected = log_softmax(-3 * 2 / 8 * cdist(queries.inputs, means, "sqeuclidean"), axis=1)
    np.testing.assert_allclose(actual, expected, atol=3e-4)


@pytest.mark.parametrize("factory", [maml, anil, meta_sgd])
@pytest.mark.parametrize("first_order", [False, True])
def test_only_the_second_order_gradient_matches_finite_differences(factory, first_order):
    support, queries = episode(4)
    learner = factory(Smooth(), inner_steps=3, inner_rate=0.8, first_order=first_order)
    flat, unravel = ravel_pytree(learner.init(KEY, support.inputs, 3))

    def loss(flat):
        log_probabilities = learner.rehearse(unravel(flat), support, queries, KEY)[0]
        return losses.cross_entropy(log_probabilities, np.array([0, 1, 2, 0]))

    nudges, losses_at = 1e-2 * np.eye(len(flat), dtype="f"), jax.jit(jax.vmap(loss))
    numerical = (losses_at(flat + nudges) - losses_at(flat - nudges)) / 2e-2
    assert np.allclose(jax.jit(jax.grad(loss))(flat), numerical, atol=3e-4) != first_order


def test_reptile_descends_toward_the_adapted_weights():
    support, queries = episode(4)
    learner = reptile(Smooth(), inner_steps=3, inner_rate=0.5)
    variables = adapted = learner.init(KEY, support.inputs, 3)

    def support_loss(variables):
        features = Smooth().apply(variables["backbone"], support.inputs, None)
        logits = features @ variables["head"]["kernel"] + variables["head"]["bias"]
        return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()

    for _ in range(3):
        adapted = optax.tree.add_scale(adapted, -0.5, jax.grad(support_loss)(adapted))
    gradient = jax.grad(lambda v: learner.rehearse(v, support, queries, KEY).surrogate)(variables)
    expected = optax.tree.sub(variables, adapted)
    np.testing.assert_allclose(ravel_pytree(gradient)[0], ravel_pytree(expected)[0], atol=1e-6)


def test_matching_sums_the_attention_on_each_class():
    support, queries = episode(8)
    actual = matching(Smooth(), scale=7.0).predict({}, support, queries, KEY)
    attention = softmax(-7 * cdist(queries.inputs, support.inputs, "cosine"), axis=1)
    np.testing.assert_allclose(np.exp(actual), attention @ np.eye(3)[LABELS], atol=1e-5)


@pytest.mark.parametrize(("classes", "scale"), [(200, 2), (201, 10)])
def test_the_cosine_classifier_is_baseline_plus_pluss(classes, scale):
    head, features = classifiers.init_cosine(KEY, 8, classes), RANDOM.normal(size=(4, 8))
    logits = scale * head["gains"] * (1 - cdist(features, head["directions"], "cosine"))
    actual = classifiers.classify_by_cosine(head, features)
    np.testing.assert_allclose(actual, log_softmax(logits, axis=1), atol=1e-5)


def test_label_smoothing_is_shared_among_the_other_classes():
    logs = np.log([[0.5, 0.3, 0.2]])
    actual = losses.cross_entropy(logs, np.array([1]), smoothing=0.1)
    assert actual == pytest.approx(-logs[0] @ [0.05, 0.9, 0.05])


def test_anil_takes_its_test_steps_of_softmax_regression():
    support, _ = episode(5)
    learner = anil(Smooth(), inner_steps=1, test_inner_steps=4, inner_rate=0.5)
    variables = learner.init(KEY, support.inputs, 3)
    kernel, bias = (np.float64(variables["head"][name]) for name in ("kernel", "bias"))
    for _ in range(4):
        error = (softmax(support.inputs @ kernel + bias, axis=1) - np.eye(3)[LABELS]) / 6
        kernel, bias = kernel - 0.5 * support.inputs.T @ error, bias - 0.5 * error.sum(0)
    np.testing.assert_allclose(learner.adapt(variables, support, KEY)["kernel"], kernel, atol=1e-5)


@pytest.mark.parametrize(("tune", "blocks"), [("frozen", 0), ("last_block", 1), ("whole", 4)])
def test_fine_tuning_moves_only_the_chosen_blocks(tune, blocks):
    support, _ = episode(16, 16, 3)
    learner = finetune(Conv4(4), tune=tune, epochs=2)
    variables = learner.init(KEY, support.inputs, 3)
    support = support.replace(inputs=learner.encode(variables, support.inputs))
    ((state, _),) = learner.adapt(variables, support, KEY)
    tuned = state.params["backbone"]
    assert len(tuned) == blocks
    for name, block in tuned.items():
        assert not np.allclose(block["kernel"], variables["backbone"]["params"][name]["kernel"])


def test_every_epoch_shows_each_image_once_in_a_new_order():
    mask = jnp.array([True, False, True, True, True, True, False])
    rows, real = (np.array(each).reshape(3, 8) for each in minibatches(KEY, mask, 3, 4))
    np.testing.assert_array_equal(real, [[True] * 5 + [False] * 3] * 3)
    np.testing.assert_array_equal(np.sort(rows[:, :5]), [[0, 2, 3, 4, 5]] * 3)
    assert len({tuple(order) for order in rows}) == 3


def test_dampened_sgd_follows_a_worked_example():
    optimizer, weight = dampened_sgd(0.1, 0.9, 0.9, 0.5), jnp.array(2.0)
    state = optimizer.init(weight)
    # g = 1 + 0.5 * 2 = 2, v = g, w = 1.8; then g = 3 + 0.9, v = 1.8 + 0.39, w = 1.8 - 0.219.
    for gradient, expected in ((1.0, 1.8), (3.0, 1.581)):
        update, state = optimizer.update(jnp.array(gradient), state, weight)
        weight = optax.apply_updates(weight, update)
        assert weight == pytest.approx(expected)


def test_bsr_is_the_sum_of_squared_singular_values():
    features = RANDOM.normal(size=(16, 40))
    expected = (np.linalg.svd(features, compute_uv=False) ** 2).sum()
    assert losses.batch_spectral_penalty(features) == pytest.approx(expected)


def test_masked_cross_entropy_matches_scikit_learn():
    logits, mask = RANDOM.normal(size=(6, 3)), np.array([1, 0, 1, 1, 0, 1], bool)
    expected = log_loss(LABELS[mask], softmax(logits, axis=1)[mask])
    assert losses.cross_entropy(log_softmax(logits, axis=1), LABELS, mask) == pytest.approx(
        expected
    )


def test_skipping_the_padding_of_a_short_batch_changes_nothing(monkeypatch):
    images = toy_data.image_set([3] * 3).images / np.float32(255)
    support, key = Support(images, np.arange(9) // 3, np.ones(9, bool), 3), jax.random.key(0)
    tuned = []
    for threshold in (0, 1):
        monkeypatch.setattr(tuning, "_WORTH_SKIPPING", threshold)
        learner = finetune(Conv4(4), epochs=2)
        variables = jax.jit(learner.init, static_argnums=2)(key, images, 3)
        tuned.append(jax.jit(learner.adapt)(variables, support, key)[0])
    for skipped, padded in zip(*map(jax.tree.leaves, tuned), strict=True):
        np.testing.assert_allclose(skipped, padded, atol=1e-4)
