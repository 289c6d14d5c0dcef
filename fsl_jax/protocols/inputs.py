"""Finds the data sets that a config names."""

import dataclasses
from pathlib import Path

from ml_collections import ConfigDict

from fsl_jax.data import catalog
from fsl_jax.data.image_set import ImageSet


@dataclasses.dataclass(frozen=True)
class Inputs:
    config: ConfigDict
    data_dir: Path
    cache_dir: Path

    def load(self, name: str, split: str, channels: int) -> ImageSet:
        size = self.config.data.image_size
        return catalog.load(name, split, self.location(name), size, channels, self.cache_dir)

    def location(self, name: str) -> catalog.Location:
        data = self.config.data
        given = data.path if name == data.name else self.config.eval.paths.get(name)
        setting = "data.path" if name == data.name else f"eval.paths.{name}"
        root = Path(str(given)).expanduser() if given else self.data_dir / name
        return catalog.Location(root, data.split_fractions, data.split_seed, setting)
