"""Makes a learner's numbers arguments of its program, so that a sweep compiles it once."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from fsl_jax.learners.base import Learner, Queries, Support, Tree, Variables

PART = "options"
"""Of the variables, where the values lie."""


def with_free_options(
    make: Callable[..., Learner],
    options: Mapping[str, Any],
    names: Collection[str],
    image_shape: tuple[int, ...],
) -> tuple[Learner, dict[str, np.float32]]:
    """The learner, and the values to put in its variables: none if it needs them as constants."""
    fixed = make(**options)
    values = {name: np.float32(options[name]) for name in names if type(options.get(name)) is float}

    def current(variables: Variables) -> Learner:
        return make(**{**options, **variables.get(PART, {})})

    def adapt(variables: Variables, *arguments: Tree) -> Tree:
        return current(variables).adapt(variables, *arguments)

    def predict(variables: Variables, *arguments: Tree) -> Tree:
        return current(variables).predict(variables, *arguments)

    def trial(key: jax.Array, images: jax.Array, labels: jax.Array, values: Tree) -> Tree:
        variables = fixed.init(key, images, 2) | {PART: values}
        queries = Queries(fixed.encode(variables, images), labels >= 0)
        support = Support(queries.inputs, labels, queries.mask, 2)
        adapted = adapt(variables, support, key, *[queries] * fixed.needs_unlabeled)
        return predict(variables, adapted, queries, key)

    if not values:
        return fixed, {}
    images = jax.ShapeDtypeStruct((16, *image_shape), np.float32)
    try:
        jax.eval_shape(trial, jax.random.key(0), images, np.arange(16) % 2, values)
    except Exception:  # It branches on them, or makes shapes of them. Any other fault will recur.
        return fixed, {}
    return fixed._replace(adapt=adapt, predict=predict), values  # type: ignore[arg-type]
