import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fsl_jax
from fsl_jax.training.optimizers import make_optimizer, make_schedule


@pytest.mark.parametrize("steps", [60, 60_000])
def test_the_published_cifar_schedule_scales_with_the_steps(steps):
    optimizer = fsl_jax.load_config("protonet_cifar_fs").train.optimizer
    rate = make_schedule(
        steps, optimizer.learning_rate, "steps", optimizer.milestones, optimizer.factors
    )
    epochs = (0, 19, 20, 39, 40, 50, 59)
    expected = [0.1, 0.1, 0.006, 0.006, 0.0012, 0.00024, 0.00024]
    np.testing.assert_allclose(
        [rate(jnp.array(e * steps // 60)) for e in epochs], expected, rtol=1e-6
    )


def test_clipping_decay_and_nesterov_follow_a_worked_example():
    settings = fsl_jax.default_config().train.optimizer
    settings.update(name="sgd", learning_rate=0.1, nesterov=True, weight_decay=0.5, clip=10.0)
    optimizer, weight = make_optimizer(100, **settings), jnp.array(2.0)
    update, _ = optimizer.update(jnp.array(30.0), optimizer.init(weight), weight)
    # g = 10 + 0.5 * 2 = 11, and Nesterov steps by g + 0.9 * g.
    assert optax.apply_updates(weight, update) == pytest.approx(2 - 0.1 * 1.9 * 11, abs=1e-6)
