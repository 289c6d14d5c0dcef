import dataclasses

import numpy as np
import pytest
from scipy.stats import beta, chisquare

from fsl_jax.data import sampling
from fsl_jax.data.sampling import BatchSampler, EpisodeSampler, Shape, fingerprint
from fsl_jax.errors import UserError
from tests import toy_data

IMAGES = toy_data.image_set([5, 9, 6, 12, 7, 5])
SAMPLE = EpisodeSampler(IMAGES, Shape(3, 2, 3), seed=0, purpose="test")


def test_episodes_never_change():
    """Stored results name their episodes by seed alone, so these values must stay as they are."""
    draw = SAMPLE(np.array([0, 123_456]))
    assert draw.indices.tolist() == [
        [4, 2, 35, 38, 15, 17, 18, 1, 37, 3, 16, 32, 0, 19, 33],
        [33, 34, 5, 11, 14, 15, 13, 17, 35, 37, 16, 18, 7, 32, 8],
    ]
    assert draw.labels.tolist() == [
        [0, 0, 1, 1, 2, 2, 2, 0, 1, 0, 2, 1, 0, 2, 1],
        [0, 0, 1, 1, 2, 2, 1, 2, 0, 0, 2, 2, 1, 0, 1],
    ]
    assert fingerprint(IMAGES, draw) == "66a5eac883cd4b50"


def test_the_generator_is_splitmix64():
    assert sampling._spread(np.zeros(1, np.uint64), 2).tolist() == [
        [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    ]


def test_an_episode_does_not_depend_on_which_others_are_drawn():
    np.testing.assert_array_equal(
        SAMPLE(np.array([17, 3])).indices, SAMPLE(np.arange(20)).indices[[17, 3]]
    )


@pytest.mark.parametrize("change", [{"seed": 1}, {"purpose": "validation"}])
def test_other_seeds_and_purposes_share_no_episode(change):
    other = dataclasses.replace(SAMPLE, **change)
    ours, theirs = SAMPLE(np.arange(200)), other(np.arange(200))
    assert not set(map(tuple, ours.indices)) & set(map(tuple, theirs.indices))
    assert fingerprint(IMAGES, ours) != fingerprint(IMAGES, theirs)


def test_episodes_are_well_formed():
    for rows, labels in zip(*SAMPLE(np.arange(300)), strict=True):
        assert len(set(rows)) == 15
        assert labels[:6].tolist() == [0, 0, 1, 1, 2, 2]
        assert np.bincount(labels[6:]).tolist() == [3, 3, 3]
        assert (
            len(set(zip(labels, IMAGES.labels[rows], strict=True)))
            == len(set(IMAGES.labels[rows]))
            == 3
        )


def test_classes_images_and_query_order_are_uniform():
    rows, labels = SAMPLE(np.arange(20_000))
    for place in (0, 5, 6, 14):
        classes = IMAGES.labels[rows[:, place]]
        assert chisquare(np.bincount(classes)).pvalue > 1e-3
        assert chisquare(np.bincount(rows[classes == 3, place] - 20)).pvalue > 1e-3
    assert chisquare(np.bincount(labels[:, 6])).pvalue > 1e-3


def test_shot_counts_share_their_queries():
    one = dataclasses.replace(SAMPLE, shape=Shape(3, 1, 3))(np.arange(9)).indices
    two = SAMPLE(np.arange(9)).indices
    np.testing.assert_array_equal(one[:, 3:], two[:, 6:])
    np.testing.assert_array_equal(one[:, :3], two[:, :6:2])


def test_batches_run_through_shuffled_epochs():
    rows, labels = BatchSampler(IMAGES, 8, seed=0)(np.arange(11))
    first, second = rows.reshape(2, 44)
    assert sorted(first) == sorted(second) == list(range(44))
    assert first.tolist() != second.tolist()
    np.testing.assert_array_equal(labels, IMAGES.labels[rows])


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (Shape(7, 1, 1), "has 6 classes, too few for 7-way"),
        (Shape(2, 3, 3), "Class 'class00' .* has 5 images.* need 6"),
        (Shape(6, 1000, 1000), "may have 10,000 images"),
    ],
)
def test_impossible_episodes_are_refused(shape, message):
    with pytest.raises(UserError, match=message):
        dataclasses.replace(SAMPLE, shape=shape)


@pytest.mark.parametrize("alpha", [0.1, 2.0])
def test_imbalanced_queries_follow_the_dirichlet_distribution(alpha):
    images, shape = toy_data.image_set([77] * 6), Shape(5, 2, 15)
    episodes = EpisodeSampler(images, shape, 0, "test", dirichlet=alpha).first(4000)
    rows, labels = episodes.draw
    assert rows.shape == (4000, 85) and all(len(set(each)) == 85 for each in rows)
    classes = np.take_along_axis(episodes.classes(images), labels, axis=1)
    np.testing.assert_array_equal(images.labels[rows], classes)
    counts = (labels[:, 10:] == 3).sum(1)
    for most in (3, 10, 20, 40):
        expected = beta.cdf((most + 0.5) / 75, alpha, 4 * alpha)
        assert (counts <= most).mean() == pytest.approx(expected, abs=0.025)
    with pytest.raises(UserError, match="up to 9 queries need 11"):
        dataclasses.replace(SAMPLE, dirichlet=alpha)
