"""Counts a program's arithmetic without running it, and measures how fast a backbone does it."""

import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from fsl_jax import parallel
from fsl_jax.learners.base import Tree, apply_backbone

_SMALL_BATCH, _LARGE_BATCH = 4, 16

Work = Counter[int]
"""Floating-point operations, by the batch size whose speed they run at: small ones are slower."""


def count_work(function: Callable[..., Tree], arguments: Sequence[Tree], calls: float) -> Work:
    """The convolutions and matrix products in so many `calls`. Branches count as their mean."""
    work: Work = Counter()

    def add(jaxpr: Jaxpr, times: float) -> None:
        for equation in jaxpr.eqns:
            batch, products = _products(equation)
            work[_SMALL_BATCH if batch <= 8 else _LARGE_BATCH] += round(2 * products * times)
            repeats = equation.params.get("length", 1) / len(equation.params.get("branches", [0]))
            for inner in jaxprs_in_params(equation.params):
                add(inner, times * repeats)

    add(jax.make_jaxpr(function)(*arguments).jaxpr, calls)
    return +work


def measure_rate(
    backbone: nn.Module, image_shape: Sequence[int], batch: int, resources: parallel.Resources
) -> float:
    """Operations a second, when every device takes steps of gradient descent on a batch."""

    def loss(params: Tree, collections: Tree, images: Array) -> Array:
        given = collections | {"params": params}
        return apply_backbone(backbone, given, images, jnp.ones(batch, bool))[0].mean()

    def step(collections: Tree, images: Array) -> Tree:
        gradient = jax.grad(loss)(collections["params"], collections, images)
        moved = optax.tree.add_scale(collections["params"], -0.01, gradient)
        return jax.tree.map(lambda each: each[None], moved)

    plan = parallel.batch_plan(batch, resources)
    images = np.random.default_rng(0).random((plan.slots, *image_shape), np.float32)
    like = jax.eval_shape(backbone.init, jax.random.key(0), images[:batch], None)
    collections = jax.tree.map(lambda x: np.full(x.shape, 0.1, x.dtype), like)
    operations = count_work(step, (like, images[:batch]), plan.mesh.size).total()
    arguments = jax.device_put(collections, plan.replicated), jax.device_put(images, plan.sharded)
    call = jax.jit(functools.partial(parallel.map_chunks, plan, step)).lower(*arguments).compile()
    seconds: list[float] = []
    while len(seconds) < 20 and sum(seconds) < 1:
        start = time.perf_counter()
        jax.block_until_ready(call(*arguments))
        seconds.append(time.perf_counter() - start)
    return operations / min(seconds)


def _products(equation: JaxprEqn) -> tuple[float, int]:
    """An operation's batch size, and its multiplications."""
    shapes: list[tuple[int, ...]] = [
        getattr(each.aval, "shape", ()) for each in (*equation.invars, *equation.outvars)
    ]
    if equation.primitive.name == "dot_general":
        summed = equation.params["dimension_numbers"][0][0]
        return math.inf, math.prod(shapes[2]) * math.prod(shapes[0][axis] for axis in summed)
    # Where each convolution has its outputs, or their cotangent, and its kernel.
    roles = {
        "convolve": (2, 1),
        "convolve_image_gradient": (0, 1),
        "convolve_kernel_gradient": (1, 2),
    }
    if equation.primitive.name not in roles:
        return 0, 0
    outputs, kernel = (shapes[place] for place in roles[equation.primitive.name])
    return outputs[-4], math.prod(outputs) * math.prod(kernel[-4:-1])
