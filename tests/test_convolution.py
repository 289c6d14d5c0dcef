"""Our convolution against `lax.conv`, to second order and under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fsl_jax.backbones import convolution, cpu_convolution
from fsl_jax.backbones.convolution import convolve
from fsl_jax.backbones.cpu_convolution import Geometry

# images, height, width, inputs, outputs, size, stride
WINOGRAD = (9, 9, 10, 16, 24, 3, 1)
CASES = [
    WINOGRAD,
    (6, 40, 41, 64, 16, 3, 1),  # In groups of images.
    (3, 5, 6, 4, 5, 3, 1),
    (2, 8, 8, 1, 16, 3, 1),
    (3, 7, 8, 4, 5, 3, 2),
    (2, 11, 12, 3, 5, 7, 2),
    (3, 7, 8, 4, 5, 1, 2),
    (3, 8, 6, 3, 4, 4, 2),
    (2, 1, 1, 4, 5, 3, 2),
]


def plain(images, kernel, stride=1):
    padding = [((len(kernel) - 1) // 2,) * 2] * 2
    return lax.conv_general_dilated(
        images, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def operands(case, leading=()):
    count, height, width, inputs, outputs, size, _ = case
    random = np.random.default_rng(0)
    images = random.normal(size=(*leading, count, height, width, inputs))
    kernel = random.normal(size=(*leading, size, size, inputs, outputs)) / (size * inputs**0.5)
    return images.astype("f"), kernel.astype("f")


def assert_close(actual, expected):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=5e-5 * np.abs(theirs).max())


def test_the_cases_reach_winograd():
    assert cpu_convolution._winograd_pays(operands(WINOGRAD)[0], (16, 24), Geometry(9, 10, 3, 1))


@pytest.mark.parametrize("case", CASES)
def test_agrees_to_second_order(case):
    def orders(function):
        first = jax.grad(lambda x, w: jnp.sin(function(x, w, case[-1])).sum(), (0, 1))
        second = jax.grad(lambda x, w: sum(jnp.square(g).sum() for g in first(x, w)), (0, 1))
        return jax.jit(lambda x, w: (function(x, w, case[-1]), first(x, w), second(x, w)))

    assert_close(orders(convolve)(*operands(case)), orders(plain)(*operands(case)))


def test_forward_mode_gives_hessian_products():
    images, kernel = operands(WINOGRAD)

    def product(function):
        gradient = jax.grad(lambda w: jnp.sin(function(images, w)).sum())
        return jax.jvp(gradient, (kernel,), (kernel[::-1],))[1]

    assert_close(product(convolve), product(plain))


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_nested_vmap_of_gradients(axes):
    arguments = [
        x if axis == 0 else x[0, 0]
        for x, axis in zip(operands(CASES[3], (2, 3)), axes, strict=True)
    ]

    def gradients(function):
        single = jax.value_and_grad(lambda x, w: jnp.sin(function(x, w, 2)).sum(), (0, 1))
        return jax.jit(jax.vmap(jax.vmap(single, axes), axes))(*arguments)

    assert_close(gradients(convolve), gradients(plain))


@pytest.mark.parametrize("case", [WINOGRAD, CASES[4]])
def test_the_accelerators_forms_agree_with_the_cpus(case):
    images, kernel = operands(case)
    geometry = Geometry(*case[1:3], *case[-2:])
    cotangent = plain(images, kernel, case[-1])
    for name, arguments in {
        "forward": (images, kernel),
        "image_gradient": (cotangent, kernel),
        "kernel_gradient": (images, cotangent),
        "patch_moments": (images,),
    }.items():
        forms = getattr(convolution, f"xla_{name}"), getattr(cpu_convolution, name)
        assert_close(
            *(
                jax.jit(form, static_argnames="geometry")(*arguments, geometry=geometry)
                for form in forms
            )
        )


@pytest.mark.parametrize(("platform", "uses_xla"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_each_platform_gets_its_own_lowering(platform, uses_xla):
    gradient = jax.jit(jax.grad(lambda x, w: jnp.sin(convolve(x, w)).sum(), (0, 1)))
    text = gradient.trace(*operands(WINOGRAD)).lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.convolution" in text) == uses_xla
