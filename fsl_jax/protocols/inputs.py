"""Finds the data sets and the weights that a config names."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import hosts, remote
from fsl_jax.data import catalog
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import ImageSet, Location
from fsl_jax.evaluation.feature_cache import FeatureCache
from fsl_jax.protocols.weights import FILE_NAME, Weights, find_weights

_WORTH_CACHING = 1e8  # Operations for an image. Fewer are about as quick as a look-up.


@dataclasses.dataclass(frozen=True)
class Inputs:
    """`runs` holds the default workdirs, and `swept` has the keys that a sweep varies."""

    config: ConfigDict
    data_dir: Any
    cache_dir: Path
    arrays: Any = None
    runs: Path = Path("runs")
    swept: tuple[str, ...] = ()
    _found: dict[str, Weights] = dataclasses.field(default_factory=dict, init=False)
    _copies: dict[str, Path] = dataclasses.field(default_factory=dict, init=False)

    def load(self, name: str, split: str) -> ImageSet:
        return catalog.load(name, split, self.location(name), self.decoding, self.cache_dir)

    def location(self, name: str) -> Location:
        data = self.config.data
        given = data.path if name == data.name else self.config.eval.paths.get(name)
        setting = "data.path" if name == data.name else f"eval.paths.{name}"
        arrays = self.arrays if name == "folder" else None
        needs_files = arrays is None and name not in catalog.BUILT_IN
        root = self.local(given or self.data_dir / name) if needs_files else Path()
        fractions, seed = data.get("split_fractions", ()), data.get("split_seed", 0)
        return Location(root, fractions, seed, setting, self.data_dir, self.cache_dir, arrays)

    def local(self, place: object) -> Path:
        """A remote place is brought up to date once in a run."""
        if (given := str(place)) not in self._copies:
            self._copies[given] = remote.local(given, self.cache_dir)
        return self._copies[given]

    def workdir_of(self, weights: str) -> Path:
        """Where `backbone.weights` may hold several models; no real place if it joins some."""
        return (
            Path(weights) if "+" in weights and remote.is_remote(weights) else self.local(weights)
        )

    def weights(self, given: str) -> Weights | None:
        if given and given not in self._found:
            self._found[given] = find_weights(given, self.local)
        return self._found.get(given)

    @property
    def feature_cache(self) -> FeatureCache | None:
        """Hosts would find different images in theirs, and then not embed in step."""
        if not (limit := self.config.resources.feature_cache_mb) or hosts.are_several():
            return None
        return FeatureCache(self.cache_dir / "features", limit, _WORTH_CACHING * (not self.swept))

    @functools.cached_property
    def decoding(self) -> Decoding:
        """Given weights decide the channels and, if they descend from published ones, the frame."""
        data, given = self.config.data, self.config.backbone.weights
        # The several models of one run agree on those.
        several = self.workdir_of(given).glob(f"models/*/{FILE_NAME}") if given else ()
        if not (
            weights := self.weights(min((str(file.parent) for file in several), default=given))
        ):
            return Decoding(data.image_size, catalog.describe(data.name).channels)
        return Decoding(data.image_size, weights.image_shape[2], **weights.framing or {})
