"""The one convolution of every backbone: XLA's own on accelerators, matrix products on a CPU.

A convolution and its two gradients are each bilinear, and each other's transposes. Declaring the
three as JAX primitives keeps derivatives of every order, forward or reverse, on the fast path.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fsl_jax.backbones import cpu_convolution
from fsl_jax.backbones.cpu_convolution import Geometry

Form = Callable[[Array, Array, Geometry], Array]


def convolve(images: Array, kernel: Array, stride: int = 1) -> Array:
    """Cross-correlates as PyTorch's `conv2d` does with `padding=(size - 1) // 2`.

    Args:
        images: [n, height, width, inputs].
        kernel: [size, size, inputs, outputs].
        stride: The same along both axes.
    """
    geometry = Geometry(images.shape[1], images.shape[2], len(kernel), stride)
    return _forward_p.bind(images, kernel.astype(images.dtype), geometry=geometry)


def patch_moments(images: Array, size: int, stride: int) -> tuple[Array, Array]:
    """Each image's mean of the patches that `convolve` sees, [n, p], and of their products."""
    geometry = Geometry(images.shape[1], images.shape[2], size, stride)
    return lax.platform_dependent(
        images,
        cpu=functools.partial(cpu_convolution.patch_moments, geometry=geometry),
        default=functools.partial(xla_patch_moments, geometry=geometry),
    )


def xla_forward(images: Array, kernel: Array, geometry: Geometry) -> Array:
    return lax.conv_general_dilated(
        images,
        kernel,
        window_strides=(geometry.stride,) * 2,
        padding=[(geometry.padding,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def xla_image_gradient(cotangent: Array, kernel: Array, geometry: Geometry) -> Array:
    shape = (len(cotangent), geometry.height, geometry.width, kernel.shape[2])
    like = jax.ShapeDtypeStruct(shape, cotangent.dtype)
    return jax.linear_transpose(lambda x: xla_forward(x, kernel, geometry), like)(cotangent)[0]


def xla_kernel_gradient(images: Array, cotangent: Array, geometry: Geometry) -> Array:
    shape = (geometry.size, geometry.size, images.shape[-1], cotangent.shape[-1])
    like = jax.ShapeDtypeStruct(shape, cotangent.dtype)
    return jax.linear_transpose(lambda w: xla_forward(images, w, geometry), like)(cotangent)[0]


def xla_patch_moments(images: Array, geometry: Geometry) -> tuple[Array, Array]:
    size, channels = geometry.size, images.shape[-1]
    identity = jnp.eye(size * size * channels, dtype=images.dtype).reshape(size, size, channels, -1)
    rows = lax.collapse(xla_forward(images, identity, geometry), 1, 3)
    return rows.mean(1), rows.mT @ rows / rows.shape[1]


def _primitive(name: str, xla: Form, cpu: Form, shares_kernel: bool) -> Primitive:
    """A primitive of two rank-4 operands, with any equal leading axes that `vmap` has added."""
    primitive = Primitive(name)

    def apply(form: Form, left: Array, right: Array, *, geometry: Geometry) -> Array:
        if left.ndim == 4:
            return form(left, right, geometry)
        inner = functools.partial(apply, form, geometry=geometry)
        if form is cpu:
            return lax.map(lambda pair: inner(*pair), (left, right))
        return jax.vmap(inner)(left, right)

    def abstract(left: Any, right: Any, *, geometry: Geometry) -> Any:
        operands = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in (left, right))
        result = jax.eval_shape(functools.partial(apply, xla, geometry=geometry), *operands)
        return left.update(shape=result.shape)

    def batch(operands: Any, axes: Any, *, geometry: Geometry) -> tuple[Array, int]:
        bind = functools.partial(primitive.bind, geometry=geometry)
        if shares_kernel and axes[1] is None:
            # More images for one kernel, and not a slow grouped convolution.
            left, right = operands
            axis = right.ndim - 4
            left = jnp.moveaxis(left, axes[0], axis)
            result = bind(lax.collapse(left, axis, axis + 2), right)
            return result.reshape(*left.shape[:-3], *result.shape[-3:]), axis
        size = next(
            x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None
        )
        stacked = jax.vmap(lambda *pair: pair, in_axes=tuple(axes), axis_size=size)(*operands)
        return bind(*stacked), 0

    primitive.def_impl(jax.jit(primitive.bind, static_argnames="geometry"))
    primitive.def_abstract_eval(functools.cache(abstract))
    batching.primitive_batchers[primitive] = batch
    for platform, form in ((None, xla), ("cpu", cpu)):
        lowering = mlir.lower_fun(functools.partial(apply, form), multiple_results=False)
        mlir.register_lowering(primitive, lowering, platform=platform)
    return primitive


_forward_p = _primitive("convolve", xla_forward, cpu_convolution.forward, True)
_image_gradient_p = _primitive(
    "convolve_image_gradient", xla_image_gradient, cpu_convolution.image_gradient, True
)
_kernel_gradient_p = _primitive(
    "convolve_kernel_gradient", xla_kernel_gradient, cpu_convolution.kernel_gradient, False
)

# Each rule gets the result's cotangent and both operands, and transposes for one of them.
ad.defbilinear(
    _forward_p,
    lambda g, _, kernel, **static: _image_gradient_p.bind(g, kernel, **static),
    lambda g, images, _, **static: _kernel_gradient_p.bind(images, g, **static),
)
ad.defbilinear(
    _image_gradient_p,
    lambda g, _, kernel, **static: _forward_p.bind(g, kernel, **static),
    lambda g, cotangent, _, **static: _kernel_gradient_p.bind(g, cotangent, **static),
)
ad.defbilinear(
    _kernel_gradient_p,
    lambda g, _, cotangent, **static: _image_gradient_p.bind(cotangent, g, **static),
    lambda g, images, _, **static: _forward_p.bind(images, g, **static),
)
