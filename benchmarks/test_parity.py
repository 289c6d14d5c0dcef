"""From equal weights, our float32 results against the peers' in float64. Run with `make parity`."""

import os
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from benchmarks import our_heads
from benchmarks.cases import HEAD_CASES
from fsl_jax.backbones import Conv4, ResNet10
from fsl_jax.evaluation.episodes import split_episode
from fsl_jax.learners.base import Queries, Support
from fsl_jax.learners.classifiers import init_linear
from fsl_jax.learners.finetune import finetune
from fsl_jax.learners.maml import maml
from fsl_jax.learners.protonet import protonet
from fsl_jax.learners.tuning import minibatches
from fsl_jax.losses import cross_entropy

KEY = jax.random.key(0)
MODULE_ORDER = [
    "stem",
    "blocks_0",
    "blocks_1",
    "blocks_2",
    "last_block",
    "first",
    "second",
    "shortcut",
]
LEAF_ORDER = ["kernel", "scale", "bias", "mean", "variance"]


@pytest.fixture
def pytorch(tmp_path):
    def compute(check, episode, weights, **settings):
        support, queries, answers = episode
        arrays = {"support": support.inputs, "labels": support.labels, "queries": queries.inputs}
        weights = {f"weight{i}": weight for i, weight in enumerate(weights)}
        np.savez(tmp_path / "x.npz", answers=answers, **arrays, **weights, **settings)
        command = [
            os.environ["PEER_PYTHON"],
            "-m",
            "benchmarks.peer_parity",
            check,
            tmp_path / "x.npz",
        ]
        subprocess.run(command, check=True)
        return dict(np.load(tmp_path / "x.npz"))

    return compute


def make_episode(size, channels, shots, queries):
    random = np.random.default_rng(0)
    images = jnp.array(random.uniform(size=(5 * (shots + queries), size, size, channels)))
    labels, answers = jnp.arange(5).repeat(shots), random.permutation(5 * queries) % 5
    support = Support(images[: 5 * shots], labels, jnp.ones(5 * shots, bool), 5)
    return support, Queries(images[5 * shots :], jnp.ones(5 * queries, bool)), answers


def initial_variables(learner, episode):
    """BatchNorm's scales get both signs, and its biases leave zero."""
    variables, random = learner.init(KEY, episode[0].inputs, 5), np.random.default_rng(1)

    def vary(x):
        return (
            x
            if x.ndim > 1
            else (x + random.normal(0, 0.2, x.shape)) * random.choice([1, 1, -1], x.shape)
        )

    variables["backbone"]["params"] = jax.tree.map(vary, variables["backbone"]["params"])
    return variables


def in_torch_layout(tree, head=None, side=1):
    """A list of arrays. PyTorch flattens a `side` by `side` map with the channels first."""
    order = (MODULE_ORDER + LEAF_ORDER).index
    leaves = sorted(flatten_dict(tree).items(), key=lambda item: list(map(order, item[0])))
    arrays = [np.transpose(x, (3, 2, 0, 1)) if x.ndim == 4 else np.asarray(x) for _, x in leaves]
    if head:
        kernel = np.reshape(head["kernel"], (side * side, -1, 5)).transpose(2, 1, 0)
        arrays += [kernel.reshape(5, -1), np.asarray(head["bias"])]
    return arrays


def assert_matches(theirs, prefix, ours, tolerance, start=None):
    """Each array's error as a share of its size, or of its change since `start`."""
    assert len(ours) == sum(name.startswith(prefix) for name in theirs)
    errors = [0.0]
    for i, actual in enumerate(ours):
        expected = theirs[prefix if prefix in theirs else f"{prefix}{i}"]
        size = np.linalg.norm(expected - (start[i] if start else 0))
        # The floor serves gradients that are zero in exact arithmetic.
        errors.append(np.linalg.norm(actual - expected) / max(size, 1e-3))
    print(f" {prefix}: {max(errors):.0e}", end="")
    assert max(errors) < tolerance


def rehearsed(learner, variables, episode):
    def loss(variables):
        log_probabilities, running, *_ = learner.rehearse(variables, *episode[:2], KEY)
        return cross_entropy(log_probabilities, episode[2]), (log_probabilities, running)

    return jax.jit(jax.grad(loss, has_aux=True))(variables)


@pytest.mark.parametrize(("size", "channels"), [(28, 1), (32, 3), (37, 3), (84, 3)])
def test_protonet(pytorch, size, channels):
    learner, episode = protonet(Conv4(32), scale=0.05), make_episode(size, channels, 2, 2)
    variables = initial_variables(learner, episode)
    theirs = pytorch(
        "protonet", episode, in_torch_layout(variables["backbone"]["params"]), scale=0.05
    )
    gradient, (log_probabilities, running) = rehearsed(learner, variables, episode)
    assert_matches(theirs, "log_probabilities", [log_probabilities], 1e-4)
    assert_matches(theirs, "running", in_torch_layout(running["batch_stats"]), 1e-5)
    assert_matches(theirs, "weight", in_torch_layout(gradient["backbone"]["params"]), 5e-3)


@pytest.mark.parametrize(
    ("size", "channels", "first_order"), [(28, 1, False), (32, 3, False), (32, 3, True)]
)
def test_maml(pytorch, size, channels, first_order):
    learner = maml(
        Conv4(32), inner_steps=3, inner_rate=0.05, first_order=first_order, transductive=True
    )
    episode = make_episode(size, channels, 1, 3)
    variables = initial_variables(learner, episode)

    def weights_of(variables):
        return in_torch_layout(variables["backbone"]["params"], variables["head"], size // 16)

    theirs = pytorch(
        "maml", episode, weights_of(variables), steps=3, rate=0.05, first_order=first_order
    )
    gradient, (log_probabilities, _) = rehearsed(learner, variables, episode)
    assert_matches(theirs, "log_probabilities", [log_probabilities], 1e-4)
    assert_matches(theirs, "weight", weights_of(gradient), 5e-3)


@pytest.mark.parametrize(
    ("tune", "frozen_blocks"), [("whole", 0), ("last_block", 4), ("frozen", 5)]
)
def test_ten_fine_tuning_steps(pytorch, tune, frozen_blocks):
    learner = finetune(ResNet10(16), tune=tune, epochs=5, batch_size=6)
    episode = support, queries, _ = make_episode(64, 3, 2, 2)
    variables = initial_variables(learner, episode)
    head_key, order_key = jax.random.split(KEY)
    rows, mask = minibatches(order_key, support.mask, 5, 6)
    assert mask.sum(1).tolist() == [6, 4] * 5
    start = in_torch_layout(variables["backbone"]["params"], init_linear(head_key, 128, 5))
    theirs = pytorch("finetune", episode, start, rows=rows, mask=mask, frozen_blocks=frozen_blocks)

    support = support.replace(inputs=learner.encode(variables, support.inputs))
    queries = queries._replace(inputs=learner.encode(variables, queries.inputs))
    adapted = jax.jit(learner.adapt)(variables, support, KEY)
    params, running, _ = adapted[0][0]
    weights = in_torch_layout(params["backbone"], params["head"])
    assert_matches(
        theirs, "log_probabilities", [learner.predict(variables, adapted, queries, KEY)], 1e-4
    )
    assert_matches(theirs, "running", in_torch_layout(running.get("batch_stats", {})), 1e-4)
    assert_matches(theirs, "weight", weights, 5e-3, start[-len(weights) :])


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("name", HEAD_CASES)
def test_heads_against_easyfsl(name, shots, tmp_path):
    file = tmp_path / "episodes.npz"
    our_heads.write_episodes(file, shots, episodes=20)
    table, (shape, draw) = our_heads.read_episodes(file)
    learner, variables = our_heads.learner_of(name), {"head": {}}

    def answer(rows, labels):
        support, queries, _ = split_episode(jnp.array(table)[rows], labels, shape)
        return learner.predict(variables, learner.adapt(variables, support, KEY), queries, KEY)

    ours = np.exp(jax.jit(jax.vmap(answer))(*draw))
    command = [os.environ["PEER_PYTHON"], "-m", "benchmarks.peer_heads", "answer", name, file]
    subprocess.run(command, check=True)
    error = np.abs(ours - np.load(file)["probabilities"]).max()
    accuracy = (ours.argmax(2) == draw.labels[:, shape.support_size :]).mean()
    print(f" largest difference: {error:.0e}, accuracy: {accuracy:.2f}", end="")
    # EasyFSL stops PT-MAP's scaling before it has converged.
    assert error < (1e-2 if "PT-MAP" in name else 1e-4) and 0.3 < accuracy < 0.99
