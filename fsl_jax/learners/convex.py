"""Linear heads that solve a convex problem on each support set, and are trained through it."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fsl_jax.errors import require
from fsl_jax.learners import svm
from fsl_jax.learners.base import Learner, Queries, Support, Variables, feature_learner
from fsl_jax.learners.geometry import product
from fsl_jax.learners.solving import solve_positive


def r2d2(backbone: nn.Module, *, penalty: float = 50.0) -> Learner:
    """Ridge regression onto one-hot labels (Bertinetto et al., 2019), in MetaOptNet's form.

    Args:
        backbone: The feature extractor.
        penalty: The weight of the squared weights against the summed squared errors.
    """
    require(penalty > 0, f"learner.r2d2.penalty is {penalty}; it must be above 0.")
    return _linear_learner(backbone, lambda features, targets: ridge(features, targets, penalty))


def metaoptnet(backbone: nn.Module, *, cost: float = 0.1, iterations: int = 30) -> Learner:
    """The multi-class SVM of Lee et al., 2019, "Meta-Learning with Differentiable Convex
    Optimization".

    Args:
        backbone: The feature extractor.
        cost: The SVM's C.
        iterations: The most that the solver takes; it stops once it has converged.
    """
    require(
        (cost > 0) & (iterations >= 1), "learner.metaoptnet needs a cost and iterations above 0."
    )

    def fit(features: Array, targets: Array) -> Array:
        # Padding has no features, so any label serves; with none, the problem has no interior.
        labels = jax.nn.one_hot(targets.argmax(1), targets.shape[1])
        gram = product(features, features.T) + jnp.eye(len(features))
        return product(svm.solve_dual(gram, labels.T, cost, iterations), features).T

    return _linear_learner(backbone, fit)


def ridge(features: Array, targets: Array, penalty: float) -> Array:
    """The weights [d, ways], through the smaller of the n by n and d by d systems."""

    def solve(gram: Array, right: Array) -> Array:
        return solve_positive(gram + penalty * jnp.eye(len(gram)), right)

    if len(features) <= features.shape[1]:
        return product(solve(product(features, features.T), targets).T, features).T
    return solve(product(features.T, features), product(features.T, targets))


def _linear_learner(backbone: nn.Module, fit: Callable[[Array, Array], Array]) -> Learner:
    """`fit(features, one-hot labels)` gives weights [d, ways]. Logits have a trained scale."""

    def init_head(key: Array, features: int, ways: int) -> dict[str, Array]:
        return {"scale": jnp.ones(())}

    def adapt(
        variables: Variables, support: Support, key: Array, unlabeled: Queries | None = None
    ) -> Array:
        return fit(support.inputs * support.mask[:, None], support.one_hot)

    def predict(variables: Variables, weights: Array, queries: Queries, key: Array) -> Array:
        return jax.nn.log_softmax(variables["head"]["scale"] * product(queries.inputs, weights))

    return feature_learner(backbone, adapt, predict, init_head)
