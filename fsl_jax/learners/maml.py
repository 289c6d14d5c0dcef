"""Learners that train a starting point for gradient descent on the support set.

MAML is from Finn, Abbeel and Levine (2017), ANIL from Raghu et al. (2020), Meta-SGD from Li et al.
(2017), and Reptile from Nichol, Achiam and Schulman (2018).
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array, lax

from fsl_jax.errors import require
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Rehearsal,
    Support,
    Tree,
    Variables,
    apply_backbone,
    feature_learner,
    initialiser,
    keep_images,
)
from fsl_jax.learners.classifiers import classify, init_linear
from fsl_jax.losses import cross_entropy


def maml(
    backbone: nn.Module,
    *,
    inner_steps: int = 5,
    test_inner_steps: int = 0,
    inner_rate: float = 0.05,
    first_order: bool = False,
    transductive: bool = False,
) -> Learner:
    """Adapts the backbone's kernels and a linear head by gradient descent on the support loss.

    As in the original, BatchNorm always uses batch statistics, and its scales and biases are
    trained but not adapted.

    Args:
        backbone: The feature extractor.
        inner_steps: Steps of descent in training and validation.
        test_inner_steps: Steps in the test; 0 takes `inner_steps`.
        inner_rate: The step size, on the mean loss. The original divides the summed loss by the
            shots, so its step size α is `ways * α` here.
        first_order: Treat the inner gradients as constants.
        transductive: Normalise the queries with their own statistics, as the original does.
            Otherwise they get the support's.
    """
    steps = inner_steps, test_inner_steps
    return _descending_learner("maml", backbone, *steps, inner_rate, first_order, transductive)


def meta_sgd(
    backbone: nn.Module,
    *,
    inner_steps: int = 1,
    inner_rate: float = 0.05,
    first_order: bool = False,
    transductive: bool = False,
) -> Learner:
    """MAML with a trained step size for each weight, first `inner_rate`. Arguments as in `maml`."""
    steps = inner_steps, inner_steps
    return _descending_learner("meta_sgd", backbone, *steps, inner_rate, first_order, transductive)


def reptile(
    backbone: nn.Module,
    *,
    inner_steps: int = 8,
    test_inner_steps: int = 0,
    inner_rate: float = 0.05,
    transductive: bool = False,
) -> Learner:
    """Adapts every weight, and takes the way back from there as its gradient.

    The queries of a training episode only measure progress. Arguments as in `maml`.
    """
    steps = inner_steps, test_inner_steps
    return _descending_learner("reptile", backbone, *steps, inner_rate, True, transductive)


def anil(
    backbone: nn.Module,
    *,
    inner_steps: int = 5,
    test_inner_steps: int = 0,
    inner_rate: float = 0.05,
    first_order: bool = False,
) -> Learner:
    """MAML that adapts only the head, so that features are computed once. Arguments as in `maml`.

    Inductive, unlike the original: it is tested with BatchNorm's running statistics.
    """
    _check("anil", inner_steps, inner_rate)

    def adapter(steps: int) -> Callable[..., Tree]:
        def adapt(
            variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
        ) -> Tree:
            def loss(head: Tree) -> tuple[Array, None]:
                log_probabilities = classify(head, support.inputs)
                return cross_entropy(log_probabilities, support.labels, support.mask), None

            return _descend(loss, variables["head"], steps, inner_rate, first_order)[0]

        return adapt

    def predict(variables: Variables, head: Tree, queries: Queries, key: Array) -> Array:
        return classify(head, queries.inputs)

    learner = feature_learner(backbone, adapter(inner_steps), predict, init_linear, fixed_ways=True)
    return learner._replace(adapt=adapter(test_inner_steps or inner_steps))


def _descending_learner(
    name: str,
    backbone: nn.Module,
    inner_steps: int,
    test_inner_steps: int,
    inner_rate: float,
    first_order: bool,
    transductive: bool,
) -> Learner:
    _check(name, inner_steps, inner_rate)

    def fast_weights(variables: Variables) -> Tree:
        """Those that are adapted. Reptile trains no others, so it needs BatchNorm's too."""
        params = flatten_dict(variables["backbone"]["params"])
        chosen = {path: x for path, x in params.items() if x.ndim > 1 or name == "reptile"}
        head = {key: variables["head"][key] for key in ("kernel", "bias")}
        return {"backbone": unflatten_dict(chosen), "head": head}

    def init(key: Array, images: Array, ways: int) -> Variables:
        variables = initialiser(backbone, init_linear)(key, images, ways)
        if name == "meta_sgd":
            variables["head"]["rates"] = optax.tree.full_like(fast_weights(variables), inner_rate)
        return variables

    def forward(variables: Variables, fast: Tree, images: Array, mask: Array) -> tuple[Array, Tree]:
        params = flatten_dict(variables["backbone"]["params"]) | flatten_dict(fast["backbone"])
        collections = {**variables["backbone"], "params": unflatten_dict(params)}
        features, statistics = apply_backbone(backbone, collections, images, mask)
        return classify(fast["head"], features), statistics

    def fit(variables: Variables, support: Support, steps: int) -> tuple[Tree, Tree]:
        def loss(fast: Tree) -> tuple[Array, Tree]:
            log_probabilities, statistics = forward(variables, fast, support.inputs, support.mask)
            return cross_entropy(log_probabilities, support.labels, support.mask), statistics

        rates = variables["head"].get("rates", inner_rate)
        return _descend(loss, fast_weights(variables), steps, rates, first_order)

    def adapt(
        variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> tuple[Tree, Support]:
        return fit(variables, support, test_inner_steps or inner_steps)[0], support

    def predict(variables: Variables, adapted: Tree, queries: Queries, key: Array) -> Array:
        fast, support = adapted
        if transductive:
            return forward(variables, fast, queries.inputs, queries.mask)[0]
        images = jnp.concatenate([support.inputs, queries.inputs])
        support_only = jnp.concatenate([support.mask, jnp.zeros_like(queries.mask)])
        return forward(variables, fast, images, support_only)[0][len(support.mask) :]

    def rehearse(variables: Variables, support: Support, queries: Queries, key: Array) -> Rehearsal:
        fast, statistics = fit(variables, support, inner_steps)
        # These learners never read running statistics, but another on this backbone will. Those
        # of the first step belong to the weights that are saved.
        unadapted = jax.tree.map(lambda steps: steps[0], statistics)
        surrogate = None
        if name == "reptile":
            way_back = optax.tree.sub(fast_weights(variables), lax.stop_gradient(fast))
            surrogate = optax.tree.norm(way_back, squared=True) / 2
        return Rehearsal(predict(variables, (fast, support), queries, key), unadapted, surrogate)

    return Learner(init, keep_images, adapt, predict, rehearse, transductive, fixed_ways=True)


def _descend(
    loss: Callable[[Tree], tuple[Array, Tree]],
    start: Tree,
    steps: int,
    rates: Tree,
    first_order: bool,
) -> tuple[Tree, Tree]:
    """The weights after gradient descent, and the loss's auxiliary values at each step.

    `rates` is one number, or a tree like `start`.
    """
    rates = jax.tree.broadcast(rates, start)

    def step(weights: Tree, _: None) -> tuple[Tree, Tree]:
        gradient, auxiliary = jax.grad(loss, has_aux=True)(weights)
        if first_order:
            gradient = lax.stop_gradient(gradient)
        return jax.tree.map(lambda w, rate, g: w - rate * g, weights, rates, gradient), auxiliary

    return lax.scan(step, start, length=steps)


def _check(name: str, inner_steps: int, inner_rate: float) -> None:
    require(inner_steps >= 1, f"learner.{name}.inner_steps is {inner_steps}; it must be 1 or more.")
    require(inner_rate > 0, f"learner.{name}.inner_rate is {inner_rate}; it must be above 0.")
