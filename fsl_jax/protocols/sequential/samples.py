"""The samples of a run, and their features on each track."""

import functools
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from fsl_jax.data import idx, index_lists, tfds
from fsl_jax.data.sampling import shuffled
from fsl_jax.errors import require
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.sequential.features import gradient_features, principal_components


class Samples:
    """The training file: the pool and, under `data.validation`, a part for tuning.

    Attributes:
        images, labels: Of the whole training file.
        pool, held_out: Rows of those, rising. Only `data.validation` holds any out.
    """

    def __init__(self, config: ConfigDict, inputs: Inputs) -> None:
        data = self._data = config.data
        self.root = (location := inputs.location(data.name)).root
        if data.name.startswith(tfds.PREFIX):
            self.root = tfds.unpacked(data.name, location, tfds.write_idx)
        train = idx.read_split(self.root, "train")
        assert train.labels is not None
        self.images, self.labels, self.digest = train.images, train.labels, train.digest
        self.classes = int(self.labels.max()) + 1
        require(
            data.validation < len(self.labels),
            f"data.validation must be below the {len(self.labels):,} training samples.",
        )
        order = shuffled(len(self.labels), 0, "validation")
        self.held_out, self.pool = map(np.sort, np.split(order, [data.validation]))

    @functools.cached_property
    def test(self) -> idx.Labelled:
        """For the scorer alone. With a validation part, the test files are not opened."""
        if len(self.held_out):
            return idx.Labelled(self.images[self.held_out], self.labels[self.held_out])
        test = idx.read_split(self.root, "test")
        require(
            test.images.shape[1:] == self.images.shape[1:],
            f"The test and training images in {self.root} differ in size. Take one source.",
        )
        return test

    def features(self, *sets: np.ndarray) -> list[np.ndarray]:
        """Of each set of images, for our own models."""
        if self._data.features == "gradients":
            return list(map(gradient_features, sets))
        return self.common(*sets)

    def common(self, *sets: np.ndarray) -> list[np.ndarray]:
        """The same for the judges: pixels from 0 to 1, or their 50 components in the pool."""
        pixels = list(map(_flat, sets))
        if self._data.features != "pca50":
            return pixels
        return principal_components(_flat(self.images[self.pool]), 50, *pixels)[1:]

    def read_lists(
        self, value: object, setting: str, allowed: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """The user's lists of rows of the training file, which must be among the `allowed`."""
        files = index_lists.files_named(value, setting)
        lists = [index_lists.read(file, len(self.labels)) for file in files]
        for file, rows in zip(files, lists, strict=True):
            require(
                allowed is None or np.isin(rows, allowed).all(),
                f"{file} names samples that data.validation holds out. Set that to 0.",
            )
        return lists

    def departures(self, splits: Sequence[str]) -> list[str]:
        """Why results on these `splits` are not the benchmark's."""
        if len(self.held_out):
            return ["it is scored on a validation part of the training set"]
        digests = {split: self.digest if split == "train" else self.test.digest for split in splits}
        return ["the data are not MNIST's"] * (not digests.items() <= idx.MNIST_DIGESTS.items())


def _flat(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) / np.float32(255)
