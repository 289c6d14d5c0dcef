import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import ndimage

from fsl_jax import augment
from tests import toy_data

KEY = jax.random.key(0)
PIXELS = toy_data.pixels("any", 1)[0]
COPIES = np.repeat(PIXELS[None] / np.float32(255), 200, axis=0)


def test_the_default_changes_nothing():
    assert augment.Augmentation()(COPIES, KEY) is COPIES


@pytest.mark.parametrize("factors", [(0.7, 1.3, 0.6), (1.4, 0.6, 1.4)])
def test_jitter_matches_pillow(factors):
    image = Image.fromarray(PIXELS)
    enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    for enhancer, factor in zip(enhancers, factors, strict=True):
        image = enhancer(image).enhance(factor)
    np.testing.assert_allclose(255 * augment.enhance(COPIES[:1], *factors)[0], image, atol=3)


def test_shifts_are_all_the_crops_of_the_padded_image():
    padded = np.pad(COPIES[0], ((1, 1), (1, 1), (0, 0)))
    crops = {padded[y : y + 16, x : x + 16].tobytes() for y in range(3) for x in range(3)}
    assert {image.tobytes() for image in np.array(augment.random_shift(COPIES, KEY, 1))} == crops


def test_about_half_are_mirrored_left_to_right():
    flipped = np.array(augment.Augmentation(flip=True)(COPIES, KEY))
    mirrored, same = ((flipped == each).all((1, 2, 3)) for each in (COPIES[:, :, ::-1], COPIES))
    assert (mirrored ^ same).all() and 70 < mirrored.sum() < 130


def test_warping_matches_scipy():
    matrix = np.eye(2) + np.array(jax.random.uniform(KEY, (1, 2, 2), minval=-0.3, maxval=0.3))[0]
    offset = 7.5 - matrix @ [7.5, 7.5]
    expected = ndimage.affine_transform(
        COPIES[0, ..., 1], matrix, offset, order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(
        augment.random_warp(COPIES[:1], KEY, 0.3)[0, ..., 1], expected, atol=1e-5
    )


def test_resized_crops_stay_inside_the_image_and_cover_the_stated_areas():
    ramps = np.broadcast_to(np.indices((32, 32), "f").transpose(1, 2, 0) + 1, (300, 32, 32, 2))
    crops = np.array(augment.random_resized_crop(ramps, KEY, 0.3))
    assert crops.min() >= 1 - 1e-4
    areas = ((crops[:, 20, 20] - crops[:, 10, 10]) / 10).prod(1)
    assert 0.299 < areas.min() < 0.35 and 0.9 < areas.max() < 1.001
