"""These skip unless the environment names the data: see docs/extending.md."""

import numpy as np
import pytest

import fsl_jax
from fsl_jax.data import catalog, splits
from fsl_jax.data.decoding import Decoding


@pytest.mark.parametrize("name", ["omniglot", "cifar_fs", "mini_imagenet", "tiered_imagenet"])
@pytest.mark.parametrize("split", splits.SPLITS)
def test_class_splits_are_the_published_ones(split_lists, name, split):
    published = (split_lists / f"{name}.{split}.txt").read_text().split()
    assert sorted(splits.official_classes(name, split)) == published


@pytest.mark.parametrize(
    ("name", "size", "classes"),
    [("omniglot", 28, (4112, 688, 1692)), ("cifar_fs", 32, (64, 16, 20))],
)
def test_whole_benchmarks_have_the_official_counts(real_data, cache_dir, name, size, classes):
    location, channels = catalog.Location(real_data / name), catalog.describe(name).channels
    parts = [
        catalog.load(name, split, location, Decoding(size, channels), cache_dir)
        for split in splits.SPLITS
    ]
    assert tuple(len(part.classes) for part in parts) == classes
    assert not any(map(catalog.departures, parts))
    if name == "cifar_fs":
        mean = np.concatenate([part.images for part in parts]).mean((0, 1, 2)) / 255
        np.testing.assert_allclose(mean, [0.5071, 0.4865, 0.4409], atol=2e-3)


def test_imagenet_folders_are_split_as_mini_imagenet(real_data, cache_dir):
    location = catalog.Location(real_data / "tiny_imagenet/tiny-imagenet-200")
    images = catalog.load("mini_imagenet", "test", location, Decoding(84, 3), cache_dir)
    assert catalog.departures(images) == [
        "the test split has 5 classes and 600 images, not 20 and 12,000"
    ]


def test_a_little_training_lifts_omniglot(real_data, tmp_path):
    config = fsl_jax.load_config("protonet_omniglot_cpu")
    config.train.update(steps=150, ways=20, validation_episodes=100)
    config.eval.update(shots=(1,), untrained=True)
    (row,) = fsl_jax.run(config, tmp_path, data_dir=real_data).rows
    assert row["comparable"] and row["accuracy"] > 0.85 > 0.65 > row["untrained_accuracy"]
