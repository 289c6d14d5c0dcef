"""MAML (Finn, Abbeel and Levine, 2017) and ANIL (Raghu et al., 2020)."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array, lax

from fsl_jax.errors import require
from fsl_jax.learners.base import (
    Learner,
    Queries,
    Support,
    Tree,
    Variables,
    apply_backbone,
    feature_learner,
    initialiser,
    keep_images,
)
from fsl_jax.learners.linear import classify, init_linear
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
    _check("maml", inner_steps, inner_rate)

    def forward(variables: Variables, fast: Tree, images: Array, mask: Array) -> tuple[Array, Tree]:
        params = flatten_dict(variables["backbone"]["params"]) | fast["kernels"]
        collections = {**variables["backbone"], "params": unflatten_dict(params)}
        features, statistics = apply_backbone(backbone, collections, images, mask)
        return classify(fast["head"], features), statistics

    def fit(variables: Variables, support: Support, steps: int) -> tuple[Tree, Tree]:
        def loss(fast: Tree) -> tuple[Array, Tree]:
            log_probabilities, statistics = forward(variables, fast, support.inputs, support.mask)
            return cross_entropy(log_probabilities, support.labels, support.mask), statistics

        params = flatten_dict(variables["backbone"]["params"])
        kernels = {path: value for path, value in params.items() if value.ndim > 1}
        start = {"kernels": kernels, "head": variables["head"]}
        return _descend(loss, start, steps, inner_rate, first_order)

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

    def rehearse(
        variables: Variables, support: Support, queries: Queries, key: Array
    ) -> tuple[Array, Tree]:
        fast, statistics = fit(variables, support, inner_steps)
        # MAML never reads running statistics, but another learner on this backbone will. Those
        # of the first step belong to the weights that are saved.
        unadapted = jax.tree.map(lambda steps: steps[0], statistics)
        return predict(variables, (fast, support), queries, key), unadapted

    init = initialiser(backbone, init_linear)
    return Learner(init, keep_images, adapt, predict, rehearse, transductive, fixed_ways=True)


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


def _descend(
    loss: Callable[[Tree], tuple[Array, Tree]],
    start: Tree,
    steps: int,
    rate: float,
    first_order: bool,
) -> tuple[Tree, Tree]:
    """The weights after gradient descent, and the loss's auxiliary values at each step."""

    def step(weights: Tree, _: None) -> tuple[Tree, Tree]:
        gradient, auxiliary = jax.grad(loss, has_aux=True)(weights)
        if first_order:
            gradient = lax.stop_gradient(gradient)
        return jax.tree.map(lambda w, g: w - rate * g, weights, gradient), auxiliary

    return lax.scan(step, start, length=steps)


def _check(name: str, inner_steps: int, inner_rate: float) -> None:
    require(inner_steps >= 1, f"learner.{name}.inner_steps is {inner_steps}; it must be 1 or more.")
    require(inner_rate > 0, f"learner.{name}.inner_rate is {inner_rate}; it must be above 0.")
