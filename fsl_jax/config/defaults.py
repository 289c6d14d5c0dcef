"""Every few-shot setting and its default. `docs/configuration.md` explains each."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.augment import Augmentation
from fsl_jax.backbones import BACKBONES
from fsl_jax.evaluation.support_search import Search
from fsl_jax.learners import LEARNERS
from fsl_jax.parallel import Resources
from fsl_jax.plugins import option_sections

# Sections whose keys are the user's to choose.
OPEN_SECTIONS = ("backbone.options", "learner.options", "strategy.options", "eval.paths")
_OPTIMIZER = {
    "name": "adam",
    "learning_rate": 1e-3,
    "schedule": "steps",
    "milestones": (),
    "factors": (),
    "momentum": 0.9,
    "nesterov": False,
    "weight_decay": 0.0,
    "clip": 0.0,
}


def default_config() -> ConfigDict:
    """The settings that an experiment file starts from."""
    return ConfigDict(
        {
            "name": "experiment",
            "protocol": "episodic",
            "seed": 0,
            "data": {
                "name": "folder",
                "path": "",
                "image_size": 84,
                "split_fractions": (0.6, 0.2, 0.2),
                "split_seed": 0,
            },
            "backbone": {
                "name": "conv4",
                "weights": "",
                "enlarge": True,
                "bfloat16": False,
                "members": 1,
                "variants": (),
                **option_sections(BACKBONES),
            },
            "learner": {"name": "protonet", **option_sections(LEARNERS)},
            "train": {
                "steps": 10_000,
                "objective": "auto",
                "ways": 5,
                "shots": 5,
                "queries": 15,
                "episodes_per_step": 1,
                "mining": "none",
                "candidates": 5,
                "easy_share": 0.5,
                "label_smoothing": 0.0,
                "batch_size": 16,
                "bsr": 0.0,
                "head_weights": (0.1, 0.5, 0.5),
                "optimizer": dict(_OPTIMIZER),
                "augment": dataclasses.asdict(Augmentation()),
                "variants": (),
                "pretrain": {
                    "objective": "supervised",
                    "ratio": 0.0,
                    "batch_size": 16,
                    "optimizer": dict(_OPTIMIZER),
                    "augment": dataclasses.asdict(Augmentation()),
                },
                "separately": "none",
                "unlabeled": False,
                "validate_every": 1000,
                "validation_episodes": 2000,
                "validation_ways": 5,
                "validation_shots": 0,
                "probe_episodes": 0,
                "checkpoint_every": 1000,
                "log_every": 100,
            },
            "eval": {
                "seed": 0,
                "ways": 5,
                "shots": (1, 5),
                "queries": 15,
                "episodes": 1000,
                "datasets": (),
                "paths": {},
                "zoom": 1.15,
                "unlabeled": {"lists": "", "most": 0, "per_episode": 256, "exclude_overlap": False},
                "untrained": False,
                "dirichlet": 0.0,
                "support": "random",
                "search": dataclasses.asdict(Search()),
                "episode_list": "",
                "export_episodes": False,
                "forgetting": {"group": 15, "thresholds": (0.03, 0.06, 0.09, 0.12, 0.15)},
            },
            "resources": dataclasses.asdict(Resources()),
        }
    )


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict | ConfigDict)
        flat.update(flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value})
    return flat


def is_open(key: str) -> bool:
    return key.rpartition(".")[0] in OPEN_SECTIONS
