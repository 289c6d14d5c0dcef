import jax
import numpy as np
import pytest

from fsl_jax.augment import Augmentation, to_float
from fsl_jax.backbones import Conv4
from fsl_jax.data.feeders import Batch
from fsl_jax.data.sampling import EpisodeSampler, Shape
from fsl_jax.learners import LEARNERS
from fsl_jax.training import mining, objectives
from tests import toy_data
from tests.test_convolution import assert_close

IMAGES, SHAPE, KEY = toy_data.image_set([8] * 9), Shape(3, 1, 2), jax.random.key(0)
SAMPLE = EpisodeSampler(IMAGES, SHAPE, 0, "training")


def test_no_episode_is_a_candidate_twice():
    groups = mining.candidate_sampler(SAMPLE, 4)(np.array([0, 1, 2]))
    np.testing.assert_array_equal(groups.indices.reshape(12, 9), SAMPLE(np.arange(12)).indices)


@pytest.mark.parametrize(("name", "options"), [("protonet", {}), ("reptile", {"inner_steps": 1})])
def test_the_step_is_a_plain_one_on_the_easiest_and_then_the_hardest_candidate(name, options):
    learner = LEARNERS[name](Conv4(4), **options)
    objective = objectives.episodic(learner, SHAPE, Augmentation(shift=2))
    variables = jax.jit(objective.init)(KEY, to_float(IMAGES.images[:2]))
    params, state = objectives.split_variables(variables)
    rows, labels = SAMPLE(np.arange(4))
    plain, mined = (
        jax.jit(jax.value_and_grad(each.loss, has_aux=True))
        for each in (objective, mining.mined(objective, easy_share=0.5))
    )
    steps = [
        plain(params, state, Batch(IMAGES.images[rows[i]], labels[i]), key, 0.0)
        for i, key in enumerate(jax.random.split(KEY, 4))
    ]
    steps.sort(key=lambda step: step[0][0])
    for progress, expected in ((0.49, steps[0]), (0.5, steps[-1])):
        actual = mined(params, state, Batch(IMAGES.images[rows], labels), KEY, progress)
        mean = actual[0][1][1].pop("candidate_loss")
        assert mean == pytest.approx(np.mean([step[0][0] for step in steps]), rel=1e-4)
        # The loss, running statistics, metrics and gradient: the other candidates leave no trace.
        assert_close(actual, expected)
