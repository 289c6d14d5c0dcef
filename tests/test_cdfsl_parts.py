"""The parts of the CD-FSL entries, each against an independent calculation."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import ndimage, signal, stats
from scipy.spatial.distance import cdist
from scipy.special import expit, log_softmax, logsumexp, softmax

from fsl_jax import augment, losses
from fsl_jax.augment import Augmentation
from fsl_jax.backbones import Conv4, DenseResNet12, ResNet10, ResNet18
from fsl_jax.backbones.ensemble import Ensemble, member_keys, split_members
from fsl_jax.backbones.layers import TRAINING
from fsl_jax.backbones.resnet10 import random_projection
from fsl_jax.backbones.split_attention import SplitAttention
from fsl_jax.data.feeders import Batch
from fsl_jax.evaluation.cost import count_work
from fsl_jax.learners import gnn, large_margin, multi_head, tuning
from fsl_jax.learners.base import Queries, Support
from fsl_jax.learners.classifiers import init_linear
from fsl_jax.learners.finetune import finetune
from fsl_jax.learners.meta_finetune import meta_finetune
from fsl_jax.learners.propagation import propagate_labels
from fsl_jax.learners.soft_pseudo_label import soft_pseudo_label
from fsl_jax.learners.views import Views
from fsl_jax.training import objectives
from fsl_jax.training.contrastive import info_nce
from fsl_jax.training.multi_head import dense_loss

KEY = jax.random.key(0)
LABELS, ALL = np.array([0, 0, 1, 1, 2, 2]), np.ones(6, bool)


@pytest.fixture
def random():
    return np.random.default_rng(0)


class Flat(nn.Module):
    """The pixels as features, times a trained gain, so that NumPy can follow."""

    @nn.compact
    def __call__(self, images, batch_mask=None):
        return self.param("gain", nn.initializers.ones, ()) * images.reshape(len(images), -1)


def episode(random, size=1):
    images = jnp.array(random.uniform(size=(12, size, size, 3)))
    return Support(images[:6], jnp.array(LABELS), jnp.array(ALL), 3), Queries(
        images[6:], jnp.array(ALL)
    )


def solve(learner, variables, support, queries, *unlabeled):
    def both(variables):
        known = support.replace(inputs=learner.encode(variables, support.inputs))
        asked = queries._replace(inputs=learner.encode(variables, queries.inputs))
        return learner.predict(
            variables, learner.adapt(variables, known, KEY, *unlabeled), asked, KEY
        )

    return jax.jit(both)(variables)


class NumpyTuning:
    """`Flat` under a linear head, descending by finite differences with PyTorch's update rule."""

    def __init__(self, key, rate):
        head = init_linear(key, 3, 3)
        self.weights = np.concatenate([[1], np.ravel(head["kernel"]), head["bias"]])
        self.rate, self.velocity = rate, None

    def scores(self, images, weights=None):
        w = self.weights if weights is None else weights
        return log_softmax(
            w[0] * np.float64(images).reshape(-1, 3) @ w[1:10].reshape(3, 3) + w[10:], 1
        )

    def step(self, loss):
        gradient = (
            np.array([loss(self.weights + d) - loss(self.weights - d) for d in 1e-5 * np.eye(13)])
            / 2e-5
        )
        head = gradient[1:] + 1e-3 * self.weights[1:]
        self.velocity = head if self.velocity is None else 0.9 * self.velocity + 0.1 * head
        self.weights = self.weights - self.rate * np.r_[gradient[0], self.velocity]


def test_label_propagation_is_the_limit_of_the_iteration(random):
    features, scores = random.normal(size=(75, 8)) + 3, log_softmax(random.normal(size=(75, 5)), 1)
    seeds = np.where(stats.rankdata(-scores, axis=0) <= 15, np.exp(scores), 0)
    distances = cdist(features, features, "sqeuclidean")
    near = stats.rankdata(distances, axis=1) <= 10
    weights = (near | near.T) * np.exp(-distances / (2 * distances[near].mean()))
    step, spread = weights / np.sqrt(np.outer(weights.sum(1), weights.sum(1))), seeds
    for _ in range(60):
        spread = 0.5 * step @ spread + seeds
    actual = propagate_labels(jnp.array(scores), jnp.array(features), jnp.ones(75, bool))
    np.testing.assert_allclose(np.exp(actual), spread, atol=1e-5)


def test_the_projection_holds_the_eigenvectors_but_the_weakest():
    matrix = np.float64(jax.random.uniform(KEY, (12, 12)))
    strongest_first = np.linalg.eigh(matrix @ matrix.T)[1][:, :0:-1]
    overlap = np.abs(strongest_first.T @ random_projection(KEY, 12))
    np.testing.assert_allclose(overlap, np.eye(11), atol=1e-3)


def test_entropy_and_blending_add_their_losses_to_each_step(random):
    support, queries = episode(random)
    other = jnp.array(random.uniform(size=(1, 1, 1, 3))).repeat(6, 0)
    learner = finetune(Flat(), epochs=3, batch_size=6, learning_rate=1.0, entropy=0.7, blend=0.4)
    reference = NumpyTuning(jax.random.split(KEY)[0], 1.0)

    def loss(weights):
        own, mixed = (
            reference.scores(x, weights) for x in (support.inputs, (support.inputs + other) / 2)
        )
        doubt = stats.entropy(np.exp(reference.scores(queries.inputs, weights)), axis=1).mean()
        return -(own + 0.4 * mixed)[range(6), LABELS].mean() + 0.7 * doubt

    for _ in range(3):
        reference.step(loss)
    actual = solve(
        learner, learner.init(KEY, other, 3), support, queries, Queries(other, queries.mask)
    )
    np.testing.assert_allclose(actual, reference.scores(queries.inputs), atol=1e-4)


def test_members_teach_each_other_their_recent_mean_prediction(random):
    support, queries = episode(random)
    options = {"epochs": 2, "teaching_epochs": 4, "history": 2, "learning_rate": 1.0}
    learner = soft_pseudo_label(Ensemble((Flat(), Flat())), **options)
    keys = member_keys(jax.random.split(KEY)[0], 2)
    members = [NumpyTuning(jax.random.split(key)[0], 1.0) for key in keys]
    images, history = np.concatenate([support.inputs, queries.inputs]), []

    def epoch(images, targets, teaches):
        for member in members:

            def loss(weights, member=member):
                scores = member.scores(images, weights)
                doubt = stats.entropy(np.exp(scores), axis=1).mean()
                extra = 0.4 * doubt - 0.8 * np.log(np.exp(scores).mean(0)).mean()
                return -(targets * scores).sum(1).mean() + teaches * extra

            member.step(loss)
        return np.mean([np.exp(member.scores(queries.inputs)) for member in members], 0)

    for _ in range(2):
        history = [epoch(support.inputs, np.eye(3)[LABELS], False)]
    for _ in range(4):
        history.append(epoch(images, np.r_[np.eye(3)[LABELS], np.mean(history[-2:], 0)], True))
    actual = solve(learner, learner.init(KEY, images, 3), support, queries)
    np.testing.assert_allclose(np.exp(actual), history[-1], atol=1e-4)


@pytest.mark.parametrize("is_grey", [False, True])
def test_grey_images_get_the_twins(is_grey, random):
    support, queries = episode(random)
    if is_grey:
        support = support.replace(inputs=support.inputs[..., :1].repeat(3, -1))
    options = {"epochs": 1, "teaching_epochs": 1}
    pair = {"members_0": {"gain": jnp.array(1.0)}, "members_1": {"gain": jnp.array(5.0)}}
    both = soft_pseudo_label(Ensemble((Flat(), Flat())), grey_twins=True, **options)
    actual = solve(both, {"backbone": {"params": pair}}, support, queries)
    alone = {"backbone": {"params": pair[f"members_{int(is_grey)}"]}}
    expected = solve(soft_pseudo_label(Flat(), **options), alone, support, queries)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_an_ensemble_averages_its_members_probabilities(random):
    support, queries = episode(random, 16)
    backbone = Ensemble((Conv4(2), Conv4(3), Conv4(2)))
    learner = finetune(backbone, tune="frozen", epochs=2)
    variables, each = jax.jit(learner.init, static_argnums=2)(KEY, support.inputs, 3), []
    parts = backbone.members, split_members(backbone, variables["backbone"]), member_keys(KEY, 3)
    for member, collections, key in zip(*parts, strict=True):
        alone, own = finetune(member, tune="frozen", epochs=2), {"backbone": collections}
        known, asked = (jax.jit(alone.encode)(own, x.inputs) for x in (support, queries))
        adapted = alone.adapt(own, support.replace(inputs=known), key)
        each.append(np.exp(alone.predict(own, adapted, Queries(asked, ALL), key)))
    np.testing.assert_allclose(
        np.exp(solve(learner, variables, support, queries)), np.mean(each, 0), atol=1e-5
    )


def test_each_member_learns_as_it_would_alone_with_bsr_on_projected_features(random):
    member = ResNet10(1, small_images=True, projected=True)
    backbone, plain = Ensemble((member, member.clone(_deep_clone=True))), Augmentation()
    batch = Batch(random.integers(0, 256, (6, 16, 16, 3), np.uint8), LABELS)
    together = objectives.supervised(backbone, 3, 0.1, [plain] * 2)
    variables = jax.jit(together.init)(KEY, batch.images / 255)
    own = {
        "backbone": split_members(backbone, variables["backbone"])[1],
        "head": variables["head"][1],
    }

    def differentiated(objective, variables):
        arguments = *objectives.split_variables(variables), batch, KEY, 0.0
        return jax.jit(jax.value_and_grad(objective.loss, has_aux=True))(*arguments)

    (value, _), alone = differentiated(objectives.supervised(member, 3, 0.1, [plain]), own)
    shared = differentiated(together, variables)[1]["backbone"]["members_1"]
    assert optax.tree.norm(optax.tree.sub(shared, alone["backbone"])) < 1e-3 * optax.tree.norm(
        shared
    )
    apply = jax.jit(lambda own: member.apply(own, batch.images / 255, ALL, mutable=True)[0])
    features = np.array(apply(own["backbone"]), float)
    scores = log_softmax(
        features @ np.array(own["head"]["kernel"]) + np.array(own["head"]["bias"]), 1
    )
    spectrum = np.linalg.svd(features, compute_uv=False)
    assert features.shape == (6, 7)
    assert value == pytest.approx(
        0.1 * (spectrum**2).sum() - scores[range(6), LABELS].mean(), rel=1e-4
    )


def test_grey_supports_get_their_own_views(random):
    support, _ = episode(random, 8)
    views = Views.spelled(colour="S F", grey="S J")
    for images, flips in ((support.inputs, True), (support.inputs[..., :1].repeat(3, -1), False)):
        larger = views.of_support(support.replace(inputs=images), KEY)
        np.testing.assert_array_equal(larger.labels, LABELS.repeat(2))
        np.testing.assert_array_equal(larger.inputs[::2], images)
        kept, mirrored = (
            (larger.inputs[1::2] == x).all((1, 2, 3)) for x in (images, images[:, :, ::-1])
        )
        assert (kept | mirrored).all() == mirrored.any() == flips


def test_a_frozen_prefix_is_computed_once_for_each_image_and_view(random):
    support, _ = episode(random, 16)
    backbone = Conv4(8)
    variables = jax.eval_shape(finetune(backbone).init, KEY, support.inputs, 3)

    def work(epochs):
        learner = finetune(backbone, tune="last_block", views=3, epochs=epochs, batch_size=6)
        return count_work(learner.adapt, (variables, support, KEY), 1).total()

    # A further epoch is 18 images through the last block and the head, with no input gradient.
    assert work(2) - work(1) == 2 * 18 * (2 * 2 * 2 * 72 * 8 + 3 * 8 * 3)


def test_rotation_matches_scipy(random):
    image = random.uniform(size=(9, 9, 1))
    actual = augment.transform(image[None], augment.rotations(jnp.radians(jnp.array([30.0]))))[0]
    expected = ndimage.rotate(image, 30, reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_hue_keeps_the_brightness_and_grey_loses_the_colour(random):
    images, luma = random.uniform(0.4, 0.6, (200, 2, 2, 3)), np.array([0.299, 0.587, 0.114])
    changed = np.asarray(Augmentation(hue=0.1, colour_chance=0.5, grey=0.25)(images, KEY))
    np.testing.assert_allclose(changed @ luma, images @ luma, atol=1e-5)
    assert 35 < (np.ptp(changed, axis=-1) == 0).all((1, 2)).sum() < 65
    assert 55 < np.isclose(changed, images).all((1, 2, 3)).sum() < 95


@pytest.mark.parametrize(("radix", "groups"), [(1, 1), (2, 2)])
def test_split_attention_follows_resnest(radix, groups, random):
    maps, module = random.normal(size=(1, 4, 4, 4)), SplitAttention(4, 1, radix, groups)
    variables = module.init(KEY, maps, None)
    params, gain = variables["params"], (1 + 1e-5) ** -0.5

    def grouped(inputs, first, count):
        outputs = []
        for i, part in enumerate(np.split(inputs, count, -1)):
            kernel = params[f"ConvNorm_{first + i}"]["kernel"]
            padded = np.pad(part, [(len(kernel) // 2,) * 2] * 2 + [(0, 0)])
            outputs += [signal.correlate(padded, k, "valid") for k in np.moveaxis(kernel, 3, 0)]
        return np.maximum(gain * np.concatenate(outputs, -1), 0)

    splits = grouped(maps[0], 0, radix * groups).reshape(4, 4, radix, 4)
    hidden = grouped(splits.sum(2).mean((0, 1), keepdims=True), radix * groups, groups).reshape(
        groups, -1
    )
    logits = np.stack([hidden[g] @ params[f"Dense_{g}"]["kernel"] for g in range(groups)])
    logits = logits.reshape(groups, radix, -1).swapaxes(0, 1).reshape(radix, 4)
    expected = (splits * (softmax(logits, 0) if radix > 1 else expit(logits))).sum(2)
    np.testing.assert_allclose(module.apply(variables, maps, None)[0], expected, atol=1e-5)


DENSE_WEIGHTS = sum(
    18 * (i + c) * c + 8 * c for i, c in ((3, 64), (64, 128), (128, 256), (256, 512))
)


@pytest.mark.parametrize(
    ("backbone", "size", "maps", "weights"),
    [(ResNet18(), 224, (7, 7, 512), 11_176_512), (DenseResNet12(), 84, (6, 6, 512), DENSE_WEIGHTS)],
)
def test_the_backbones_have_their_published_shapes(backbone, size, maps, weights):
    images = np.zeros((1, size, size, 3), "f")
    output, variables = jax.eval_shape(
        lambda: backbone.init_with_output(KEY, images, method="maps")
    )
    assert (
        output.shape[1:] == maps
        and sum(x.size for x in jax.tree.leaves(variables["params"])) == weights
    )


def test_the_triplet_and_dense_losses(random):
    features, centres = random.normal(size=(6, 4)), random.normal(size=(3, 4))
    distances = cdist(features, centres)
    hinges = [
        max(d[y] - d[c] + 1, 0)
        for d, y in zip(distances, LABELS, strict=True)
        for c in {0, 1, 2} - {y}
    ]
    actual = large_margin.triplet_loss(features, centres, np.eye(3)[LABELS], 1.0)
    assert actual == pytest.approx(np.mean(hinges), rel=1e-5)
    expected = -log_softmax(-(distances**2), 1)[range(6), LABELS].mean()
    actual = dense_loss(features.reshape(3, 1, 2, 4), centres, jnp.arange(3))
    assert actual == pytest.approx(expected, rel=1e-5)


def test_a_large_margin_step_descends_the_published_loss(random):
    class Scaled(nn.Module):
        @nn.compact
        def __call__(self, images, batch_mask=None):
            return self.param("gains", nn.initializers.ones, 12) * images.reshape(-1, 12)

    support, _ = episode(random, 2)
    learner = large_margin.large_margin(Scaled(), steps=1)
    copies = large_margin.pseudo_queries(support.inputs.repeat(4, 0), jax.random.split(KEY, 1)[0])

    def loss(gains):
        features, queries = (
            gains * np.float64(x).reshape(-1, 12) for x in (support.inputs, copies)
        )
        means, right = features.reshape(3, 2, 12).mean(1), np.eye(3)[LABELS].repeat(4, 0)
        logits = 30 * (1 - cdist(queries, means, "cosine") - 0.35 * right)
        distances = cdist(features, means)
        hinges = np.maximum(distances[range(6), LABELS][:, None] - distances + 1, 0)
        return (
            -(right * log_softmax(logits, 1)).sum(1).mean() + hinges[np.eye(3)[LABELS] == 0].mean()
        )

    ((tuned, _),) = jax.jit(learner.adapt)(learner.init(KEY, copies, 3), support, KEY)
    gradient = [(loss(1 + d) - loss(1 - d)) / 2e-5 for d in 1e-5 * np.eye(12)]
    first_moment = optax.tree.get(tuned.optimizer, "mu")["backbone"]["gains"]
    np.testing.assert_allclose(first_moment / 0.1, gradient, atol=1e-3)


def test_pseudo_queries_have_the_published_counts_and_chances(random):
    assert [len(large_margin.pseudo_query_sources(5 * k, 5)) for k in (5, 20, 50)] == [
        100,
        200,
        200,
    ]
    images = jnp.array(random.uniform(size=(1, 16, 16, 3))).repeat(2000, 0)
    unchanged = (jax.jit(large_margin.pseudo_queries)(images, KEY) == images).all((1, 2, 3)).mean()
    assert unchanged == pytest.approx(0.7 * 0.5 * (0.7 + 0.3 / 6) * 0.5 * 0.5, abs=0.02)


def test_prototypes_are_refined_by_confidences_averaged_over_variants(random, monkeypatch):
    def scale(maps):
        return 0.2 + maps.mean((1, 2, 3))[:, None]

    monkeypatch.setattr(multi_head.LengthScale, "apply", lambda _, __, maps, mask: scale(maps))
    shapes, counts = ((2, 2, 3), (1, 1, 4)), np.array([2.0, 1, 3])
    sums, queries = (tuple(random.uniform(size=(2, n, *s)) for s in shapes) for n in (3, 6))
    confidence = np.zeros((6, 3))
    for _ in range(3):
        votes = []
        for view, block in np.ndindex(2, 2):
            totals = (counts + confidence.sum(0)).reshape(3, 1, 1, 1)
            means = [
                (s[view] + np.tensordot(confidence.T, q[view], 1)) / totals
                for s, q in zip(sums, queries, strict=True)
            ]
            points = []
            for maps in ([q[view] for q in queries], means):
                flat = maps[block].reshape(len(maps[block]), -1)
                points.append(flat / np.linalg.norm(flat, axis=1, keepdims=True) / scale(maps[1]))
            votes.append(softmax(-cdist(*points, "sqeuclidean"), 1))
        confidence = np.mean(votes, 0)
    actual = multi_head.refine({}, multi_head.Variant(sums, queries), counts, ALL, rounds=2)
    np.testing.assert_allclose(actual, confidence, atol=1e-5)


def test_a_graph_layer_follows_garcia_and_bruna(random):
    nodes, layer = random.normal(size=(2, 4, 3)), gnn.GraphLayer(2, 5)
    params = layer.init(KEY, nodes, np.ones((2, 4), bool))["params"]
    edges = np.abs(nodes[:, :, None] - nodes[:, None])
    for i in range(4):
        edges = edges @ params[f"Dense_{i}"]["kernel"]
        edges = (edges - edges.mean((0, 1, 2))) / np.sqrt(edges.var((0, 1, 2)) + 1e-5)
        edges = np.maximum(edges, 0.01 * edges)
    weights = softmax((edges @ params["Dense_4"]["kernel"])[..., 0] - 1e9 * np.eye(4), -1)
    expected = np.concatenate([nodes, weights @ nodes], -1) @ params["Dense_5"]["kernel"]
    actual = layer.apply({"params": params}, nodes, np.ones((2, 4), bool))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_fifty_shots_are_averaged_in_pairs(random):
    features, labels = random.normal(size=(100, 2)), jnp.arange(2).repeat(50)
    nodes, mask = gnn.support_nodes(features, Support(features, labels, jnp.ones(100, bool), 2))
    np.testing.assert_allclose(
        nodes[:, :2], features.reshape(2, 2, 25, 2).mean(1).reshape(50, 2), atol=1e-6
    )
    assert mask.all() and nodes[:, 2:].argmax(1).tolist() == [0] * 25 + [1] * 25


def test_meta_fine_tuning_takes_the_gradient_at_the_tuned_block(random):
    support, queries = episode(random, 16)
    backbone = Conv4(4)
    learner = meta_finetune(backbone, width=6, meta_epochs=2)
    variables = jax.jit(learner.init, static_argnums=2)(KEY, support.inputs, 3)
    start = variables["backbone"]["params"]

    @jax.jit
    @jax.grad
    def gradient(params, progress):
        given = variables["backbone"] | {
            "params": params,
            TRAINING: {"key": KEY, "progress": progress},
        }
        scores = learner.rehearse(variables | {"backbone": given}, support, queries, KEY)[0]
        return losses.cross_entropy(scores, LABELS)

    def apply(params, inputs, mask, method):
        given = variables["backbone"] | {"params": params}
        return backbone.apply(given, inputs, mask, mutable=True, method=method)[0]

    maps = apply(start, np.r_[support.inputs, queries.inputs], np.r_[ALL, ALL], "trunk")

    @jax.jit
    @jax.grad
    def inner(params, rows, mask):
        scores = jax.nn.log_softmax(apply(params, maps[rows], mask, "top"))
        return losses.cross_entropy(scores, support.labels[rows], mask)

    params, adam = start, optax.adam(0.01)
    state = adam.init(params)
    for batch in zip(*tuning.minibatches(jax.random.split(KEY)[0], ALL, 2, 4), strict=True):
        updates, state = adam.update(inner(params, *batch), state)
        params = optax.apply_updates(params, updates)
    actual, expected, untuned = gradient(start, 0.9), gradient(params, 0.0), gradient(start, 0.0)
    error, effect = (optax.tree.norm(optax.tree.sub(actual, each)) for each in (expected, untuned))
    assert error < 0.01 * effect


def test_info_nce_sets_each_positive_against_the_other_images(random):
    sources, targets = 3 * random.normal(size=(3, 4)), 3 * random.normal(size=(3, 2, 4))
    raw, terms = np.einsum("id,jpd->ijp", sources, targets) / 2, []
    for i, position in np.ndindex(3, 2):
        scores = 20 * np.tanh(np.r_[raw[i, i, position], np.delete(raw[i], i, 0).ravel()] / 20)
        terms.append(logsumexp(scores) - scores[0])
    expected = np.mean(terms) + 0.05 * np.mean(raw**2)
    assert info_nce(sources, targets)[0] == pytest.approx(expected, rel=1e-5)
