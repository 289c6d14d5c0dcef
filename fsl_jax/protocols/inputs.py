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
        data = self.config.data
        given = data.path if name == data.name else self.config.eval.paths.get(name)
        setting = "data.path" if name == data.name else f"eval.paths.{name}"
        root = Path(str(given)).expanduser() if given else self.data_dir / name
        location = catalog.Location(root, data.split_fractions, data.split_seed, setting)
        return catalog.load(name, split, location, data.image_size, channels, self.cache_dir)
