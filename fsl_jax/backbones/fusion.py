"""Two hints that keep XLA's CPU loops vectorised. Neither changes a value."""

from collections.abc import Callable

import jax
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def unfused(function: Callable[..., Array], *arrays: Array) -> Array:
    """Runs `function(*arrays)` as a loop of its own, with a row-major result.

    Otherwise XLA fuses a copy with the reshape that follows it, and the loop then divides to find
    every element, ten times slower. XLA removes `lax.optimization_barrier` before it fuses.
    For lowering rules only: it is not meant to be differentiated.
    """

    def row_major(*arrays: Array) -> Array:
        result = function(*arrays)
        return with_layout_constraint(result, Layout(tuple(range(result.ndim))))

    return set_xla_metadata(jax.jit(row_major)(*arrays), inlineable="false")


def computed_once(vector: Array) -> Array:
    """The identity. Keeps XLA from recomputing a per-channel vector, or its gradient, per pixel."""
    return _computed_once_p.bind(vector)


_computed_once_p = Primitive("computed_once")
_computed_once_p.def_impl(lambda vector: vector)
_computed_once_p.def_abstract_eval(lambda vector: vector)
ad.deflinear2(_computed_once_p, lambda cotangent, _: [computed_once(cotangent)])
batching.defvectorized(_computed_once_p)
mlir.register_lowering(_computed_once_p, lambda _, vector: [vector])
mlir.register_lowering(
    _computed_once_p,
    mlir.lower_fun(lambda vector: unfused(lambda x: x, vector), multiple_results=False),
    platform="cpu",
)
