"""Finds the data sets and the weights that a config names."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.data import catalog
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import ImageSet, Location
from fsl_jax.evaluation.feature_cache import FeatureCache
from fsl_jax.protocols.weights import FILE_NAME, Weights, find_weights


@dataclasses.dataclass(frozen=True)
class Inputs:
    config: ConfigDict
    data_dir: Path
    cache_dir: Path
    arrays: Any = None
    _found: dict[str, Weights] = dataclasses.field(default_factory=dict)

    def load(self, name: str, split: str) -> ImageSet:
        return catalog.load(name, split, self.location(name), self.decoding, self.cache_dir)

    def location(self, name: str) -> Location:
        data = self.config.data
        given = data.path if name == data.name else self.config.eval.paths.get(name)
        setting = "data.path" if name == data.name else f"eval.paths.{name}"
        root = Path(str(given)).expanduser() if given else self.data_dir / name
        fractions, seed = data.get("split_fractions", ()), data.get("split_seed", 0)
        arrays = self.arrays if name == "folder" else None
        return Location(root, fractions, seed, setting, self.data_dir, self.cache_dir, arrays)

    def weights(self, given: str) -> Weights | None:
        if given and given not in self._found:
            self._found[given] = find_weights(given)
        return self._found.get(given)

    @property
    def feature_cache(self) -> FeatureCache | None:
        limit = self.config.resources.feature_cache_mb
        return FeatureCache(self.cache_dir / "features", limit) if limit else None

    @functools.cached_property
    def decoding(self) -> Decoding:
        """Given weights decide the channels and, if they descend from published ones, the frame."""
        data, given = self.config.data, self.config.backbone.weights
        # The several models of one run agree on those.
        several = Path(given).expanduser().glob(f"models/*/{FILE_NAME}") if given else ()
        if not (
            weights := self.weights(min((str(file.parent) for file in several), default=given))
        ):
            return Decoding(data.image_size, catalog.describe(data.name).channels)
        return Decoding(data.image_size, weights.image_shape[2], **weights.framing or {})
