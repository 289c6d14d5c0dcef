"""The models of a run: one, or under `train.separately` one for each shot count or target."""

import copy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.config import identity
from fsl_jax.protocols import workdir
from fsl_jax.protocols.cdfsl.cells import Cell
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.recipe import Recipe
from fsl_jax.protocols.weights import Weights, model_folder


class Models:
    """Making one reads no images.

    Attributes:
        recipes, cells: Each model's recipe and the cells that test it, by a key that is empty for
            a lone model, and otherwise names its folder under `models/`.
    """

    def __init__(self, config: ConfigDict, inputs: Inputs, cells: list[Cell]) -> None:
        self._config, self._inputs = config, inputs
        self.cells: dict[str, list[Cell]] = {}
        for cell in cells:
            self.cells.setdefault(self.key(cell), []).append(cell)
        self.recipes = {
            key: Recipe(self._config_of(key, cell), inputs, cell.target.unlabeled)
            for key, (cell, *_) in self.cells.items()
        }

    def key(self, cell: Cell) -> str:
        keys = {"none": "", "shots": f"{cell.shape.shots}-shot", "target": cell.target.name}
        return keys[self._config.train.separately]

    @property
    def default_workdir(self) -> Path:
        if "" in self.recipes:
            return self.recipes[""].default_workdir
        return self._inputs.runs / identity.default_workdir_name(
            self._config, self._shared_settings
        )

    def record(self) -> dict[str, Any]:
        """The content of `config.json`. It loads all the training data, and so checks it."""
        records = {key: recipe.record() for key, recipe in self.recipes.items()}
        shared = workdir.make_record(identity.in_use(self._config), self._shared_settings)
        return records.get("", shared)

    def weights(self, key: str, folder: Path) -> Weights | None:
        """Trains one model if need be. The caller has claimed `folder`, the run's workdir."""
        recipe = self.recipes[key]
        if not (key and self._config.train.steps):
            return recipe.weights(folder)
        return recipe.weights_in(model_folder(folder, key), self.pretraining_folder(key, folder))

    def pretraining_folder(self, key: str, folder: Path) -> Path:
        """Models share their pretraining unless it sees a target's images."""
        return (
            model_folder(folder, key) if self._config.train.unlabeled else folder
        ) / "pretraining"

    @property
    def _shared_settings(self) -> dict[str, Any]:
        model = next(iter(self.recipes.values())).model
        return identity.training_settings(self._config, bool(model.training_learner))

    def _config_of(self, key: str, cell: Cell) -> ConfigDict:
        if not key:
            return self._config
        config = copy.deepcopy(self._config)
        if config.train.separately == "shots":
            config.train.shots = cell.shape.shots
        if given := config.backbone.weights:
            own = model_folder(self._inputs.workdir_of(given), key)
            config.backbone.weights = str(own) if own.is_dir() else given
        return config
