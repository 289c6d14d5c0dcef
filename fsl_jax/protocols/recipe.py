"""All that makes one model's weights: what it starts from, its pretraining and its training."""

import copy
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.config import identity
from fsl_jax.config.defaults import default_config
from fsl_jax.data.image_set import ImageSet
from fsl_jax.errors import require
from fsl_jax.protocols import workdir
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.model import build_model
from fsl_jax.protocols.source_training import SourceTraining
from fsl_jax.protocols.weights import FILE_NAME, Weights, load_weights, save_weights


class Recipe:
    """Making one reads no images.

    Args:
        config: Gains the options of the backbone that `backbone.weights` names.
        inputs: Where the data are.
        unlabeled: Gives the images that join a contrastive stage under `train.unlabeled`.

    Attributes:
        model: The backbone and the learner.
        pretraining: The stage before training, as a recipe of its own, if there is one.
    """

    def __init__(
        self, config: ConfigDict, inputs: Inputs, unlabeled: Callable[[], ImageSet] | None = None
    ) -> None:
        train = config.train
        self.config, self._inputs = config, inputs
        self.model = build_model(config, inputs.weights(config.backbone.weights), inputs.swept)
        self.pretraining = None
        if train.steps and train.pretrain.ratio:
            self.pretraining = Recipe(_pretraining_config(config), inputs, unlabeled)
        self._unlabeled = (
            unlabeled if train.unlabeled and train.objective == "contrastive" else None
        )
        require(
            not (train.steps and train.unlabeled) or self._unlabeled or self.pretraining,
            "train.unlabeled needs contrastive training or pretraining. Set it to false.",
        )

    @property
    def default_workdir(self) -> Path:
        # Heads that are only tested get a workdir each, so that they can be compared.
        tested = {} if self.config.train.steps else {"tested": self.config.learner.name}
        return self._inputs.runs / identity.default_workdir_name(
            self.config, self._settings | tested
        )

    def record(self) -> dict[str, Any]:
        """The content of `config.json`. The first call decodes the training images."""
        settings = self._settings
        for stage in filter(None, (self.pretraining, self)):
            settings |= stage._training.data_digests if stage._training else {}
        if self.model.pretrained:
            settings["backbone.weights"] = f"digest {self.model.pretrained.digest}"
        return workdir.make_record(identity.in_use(self.config), settings)

    def weights(self, folder: Path, pretraining_folder: Path | None = None) -> Weights | None:
        """Trains in `folder`, which the caller has claimed, unless that is done or not wanted."""
        start = self.model.pretrained
        if not self._training:
            return start
        if not (folder / FILE_NAME).exists():
            if self.pretraining:
                start = self.pretraining.weights_in(pretraining_folder or folder / "pretraining")
            save_weights(folder, self._training.run(folder, start))
        return load_weights(folder)

    def weights_in(self, folder: Path, pretraining_folder: Path | None = None) -> Weights | None:
        """The same in a workdir of its own."""
        with workdir.claim(folder, self.record()):
            return self.weights(folder, pretraining_folder)

    @property
    def _settings(self) -> dict[str, Any]:
        trains_learner = bool(self.model.training_learner)
        settings = identity.training_settings(self.config, trains_learner)
        if self.config.train.steps and not trains_learner:
            settings["the classifier"] = self.model.learner.classifier
        return settings

    @functools.cached_property
    def _training(self) -> SourceTraining | None:
        if not self.config.train.steps:
            return None
        unlabeled = self._unlabeled() if self._unlabeled else None
        return SourceTraining(self.config, self.model, self._inputs, unlabeled)


def _pretraining_config(config: ConfigDict) -> ConfigDict:
    """Holds nothing of the later stage but its length, so that several models can share it."""
    first, defaults = copy.deepcopy(config), default_config()
    first.train, first.learner = defaults.train, defaults.learner
    train, stage = config.train, config.train.pretrain
    first.train.update({key: value for key, value in stage.items() if key != "ratio"})
    first.train.update(steps=max(round(stage.ratio * train.steps), 1), validation_episodes=0)
    first.train.update({key: train[key] for key in ("unlabeled", "checkpoint_every", "log_every")})
    if not config.backbone.variants:  # Equal members then start as copies of one.
        first.backbone.members = 1
    return first
