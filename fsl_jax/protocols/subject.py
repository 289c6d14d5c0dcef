"""The model under test: its variables, and how a row of results describes it."""

from typing import Any

import jax
from jax import Array
from ml_collections import ConfigDict

from fsl_jax.data.image_set import ImageSet
from fsl_jax.errors import UserError
from fsl_jax.evaluation.calibration import calibrated
from fsl_jax.learners.base import Variables
from fsl_jax.parallel import Resources
from fsl_jax.protocols import free_options
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.model import Model, by_member
from fsl_jax.protocols.weights import Weights


class Subject:
    """Making one loads the training images, if the learner calibrates itself on them."""

    def __init__(self, config: ConfigDict, model: Model, inputs: Inputs) -> None:
        self._config, self._model, self._head_size = config, model, 0
        self._cache = inputs.feature_cache
        self._base = self._load_base(inputs) if model.learner.calibrate else None

    def variables(self, weights: Weights | None) -> Variables:
        """Without `weights`, those that training starts from."""
        config, model = self._config, self._model

        def init(key: Array, blank: Array) -> Variables:
            return model.learner.init(key, blank, config.eval.ways)

        variables = model.initialise(init, config.seed, self._known(weights))
        self._head_size = sum(leaf.size for leaf in jax.tree.leaves(variables["head"]))
        variables |= {free_options.PART: model.free_options} if model.free_options else {}
        if not (model.learner.calibrate and self._base):
            return variables
        encode, resources = model.prototypes.encode, Resources(**config.resources)
        return calibrated(
            model.learner.calibrate, encode, variables, self._base, resources, self._cache
        )

    def description(self, weights: Weights | None, departures: list[str]) -> dict[str, Any]:
        """Fields of a row, after `variables`. `departures` say why it is not comparable."""
        config, learner = self._config, self._model.learner
        # A lone number is a scale on the logits, which changes no prediction.
        if learner.rehearse and self._head_size > 1 and "head" not in self._known(weights):
            departures = [*departures, f"the head of {config.learner.name} was never trained"]
        episodic = weights.episodic if weights else {}
        return {
            "learner": config.learner.name,
            "backbone": "+".join(
                dict.fromkeys(
                    each.get("name", config.backbone.name)
                    for each in by_member(config, config.backbone.variants)
                )
            ),
            "transductive": learner.transductive,
            "train_shots": episodic.get("shots"),
            "mining": episodic.get("mining"),
            "selected_step": weights.step if weights and config.train.steps else 0,
            "comparable": not departures,
            "reason": "; ".join(dict.fromkeys(departures)) or None,
        }

    def _known(self, weights: Weights | None) -> Variables:
        """A stored head is used only by the learner that it was trained for."""
        if not weights:
            return {}
        is_own = weights.episodic.get("learner") == self._config.learner.name
        return weights.variables if is_own else {"backbone": weights.variables["backbone"]}

    def _load_base(self, inputs: Inputs) -> ImageSet:
        name = self._config.learner.name
        try:
            return inputs.load(self._config.data.name, "train")
        except UserError as error:
            mend = f" unless learner.{name}.centre=false" * (
                "centre" in self._config.learner.get(name, {})
            )
            raise UserError(f"{name} needs the training images{mend}. {error}") from None
