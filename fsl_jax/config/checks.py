"""Refuses settings that cannot work, before any data is read."""

import math
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.backbones import BACKBONES
from fsl_jax.config.defaults import flatten, is_open
from fsl_jax.config.identity import options_section
from fsl_jax.config.sequential import PROTOCOLS as SEQUENTIAL
from fsl_jax.config.sequential import is_sequential
from fsl_jax.data.catalog import describe
from fsl_jax.data.sampling import MAX_EPISODES
from fsl_jax.errors import look_up, require, suggest
from fsl_jax.sequential.judging import JUDGES
from fsl_jax.training.mining import MINING
from fsl_jax.training.optimizers import OPTIMIZERS, SCHEDULES

_CHOICES = {
    "train.objective": ("auto", "episodic", "multi_head", "supervised", "contrastive"),
    "train.separately": ("none", "shots", "target"),
    "train.mining": MINING,
    "eval.support": ("random", "hard", "easy"),
    "train.optimizer.name": OPTIMIZERS,
    "train.optimizer.schedule": SCHEDULES,
    "data.features": ("gradients", "pca50", "pixels"),
    "resources.feeder": ("auto", "device", "stream"),
}
_LARGEST = 2**31 - 1
_RESNET = {"width": (1, 1024), "depth": (1, 64), "convolutions": (2, 3), "groups": (1, 32)}
# Bounds, inclusive, of a number or of each item of a tuple. Other numbers lie in [0, 2**31).
_RANGES = {
    "data.image_size": (8, 1024),
    "data.split_fractions": (0, 1),
    "backbone.conv4.width": (1, 4096),
    "backbone.members": (1, 64),
    **{
        f"backbone.{name}.{option}": bounds
        for name in ("resnet10", "resnet18")
        for option, bounds in _RESNET.items()
    },
    "backbone.resnet50.width": (1, 1024),
    **{f"backbone.vit.{key}": (1, 4096) for key in ("width", "depth", "heads", "patch", "grid")},
    **{
        f"backbone.{name}.input_size": (0, 1024)
        for name in ("resnet10", "resnet18", "resnet50", "vit")
    },
    "backbone.resnet12_dense.width": (1, 1024),
    "backbone.resnet12_dense.drop_rate": (0, 0.9),
    "backbone.resnet12.width": (1, 1024),
    "backbone.resnet12.drop_rate": (0, 0.9),
    "backbone.resnet12.drop_size": (1, 1024),
    "backbone.resnet12.drop_ramp": (0, 1),
    "train.ways": (2, 1000),
    "train.shots": (1, 1000),
    "train.queries": (1, 1000),
    "train.episodes_per_step": (1, 10_000),
    "train.candidates": (1, 1000),
    "train.easy_share": (0, 1),
    "train.label_smoothing": (0, 0.5),
    "train.probe_episodes": (0, 10_000),
    "train.batch_size": (2, 100_000),
    "train.optimizer.milestones": (0, 1),
    "train.optimizer.momentum": (0, 1),
    "train.augment.min_crop_area": (0.01, 1),
    "train.augment.max_crop_area": (0.01, 1),
    "train.augment.rotate": (0, 180),
    "train.augment.saturation_share": (0, 1),
    "train.augment.hue": (0, 0.5),
    "train.augment.colour_chance": (0, 1),
    "train.augment.grey": (0, 1),
    "train.augment.warp": (0, 1),
    "train.augment.shift": (0, 1024),
    "train.augment.jitter": (0, 1),
    "train.validate_every": (1, _LARGEST),
    "train.validation_episodes": (0, MAX_EPISODES),
    "train.validation_ways": (2, 1000),
    "train.checkpoint_every": (1, _LARGEST),
    "train.log_every": (1, _LARGEST),
    "eval.ways": (2, 1000),
    "eval.shots": (1, 1000),
    "eval.queries": (1, 1000),
    "eval.episodes": (1, MAX_EPISODES),
    "eval.zoom": (0, 4),
    "eval.unlabeled.per_episode": (0, 2000),
    "eval.search.steps": (1, 10_000),
    "eval.search.rate": (0.01, 10_000),
    "eval.search.radius": (0.01, 10_000),
    "eval.forgetting.group": (1, 10_000),
    "eval.forgetting.thresholds": (0.001, 1),
    "model.guesses": (0, 10_000),
    "eval.runs": (1, 1000),
    "eval.initial": (1, _LARGEST),
    "eval.budget": (1, _LARGEST),
    "eval.budgets": (1, _LARGEST),
    "eval.errors": (0, 1),
    "eval.initial_per_class": (1, _LARGEST),
    "eval.samples": (1, _LARGEST),
    "strategy.bald.draws": (2, 1000),
    "strategy.badge.candidates": (1, 100_000),
    "strategy.diverse_margin.candidates": (1, 10_000),
    "strategy.diverse_margin.early_candidates": (1, 10_000),
    "strategy.typiclust.clusters": (1, 5000),
    "strategy.judges.probes": (1, _LARGEST),
    "strategy.judges.candidates": (1, 500),
    "strategy.judges.linear_share": (0, 1),
    "resources.budget_mb": (1, _LARGEST),
}


def check(config: ConfigDict) -> None:
    suitable = {
        "active": "active_mnist",
        "online": "online_mnist",
        "cdfsl": "cdfsl_finetune",
        "cdfsl_unlabeled": "cdfsl_data_blending",
    }
    require(
        is_sequential(config) == (config.protocol in SEQUENTIAL),
        f"The settings of {config.name} cannot serve the protocol {config.protocol}. Start from an "
        f"experiment such as {suitable.get(config.protocol, 'protonet_mini')}.",
    )
    (_check_sequential if is_sequential(config) else _check_few_shot)(config)


def _check_sequential(config: ConfigDict) -> None:
    for key, value in flatten(config).items():
        if key not in ("eval.judges", "eval.initial_sets", "eval.stream", "eval.lists"):
            _check_value(key, value)
    require(
        config.protocol == "online" or config.learner.name == "kernel",
        "learner.name plays no part in active learning. Set strategy.name, or eval.judges.",
    )
    require(config.eval.judges, f"eval.judges must name some of {', '.join(JUDGES)}.")
    for judge in config.eval.judges:
        look_up("judge", str(judge), dict.fromkeys(JUDGES))
    for key in ("eval.budgets", "model.graph_until"):
        require(all(type(n) is int for n in config[key]), f"{key} must be whole numbers.")


def _check_few_shot(config: ConfigDict) -> None:
    settings = flatten(config)
    varied = {
        "backbone.variants": f"backbone.{options_section(config.backbone.name)}",
        "train.variants": "train.augment",
    }
    for key, section in varied.items():
        for variant in settings.pop(key):
            _check_variant(key, variant, section, settings)
    for key, value in settings.items():
        _check_value(key, value)
    for name in (config.data.name, *config.eval.datasets, *config.eval.paths):
        describe(str(name))
    require(
        config.data.name not in config.eval.paths,
        f"{config.data.name} is data.name, so its folder is set by data.path, not eval.paths.",
    )
    shots = config.eval.shots
    require(
        shots and all(type(count) is int for count in shots) and len(set(shots)) == len(shots),
        f"eval.shots must be different whole numbers, such as 1,5, not {shots}.",
    )
    for key in ("train.optimizer", "train.pretrain.optimizer"):
        milestones, factors = config[key].milestones, config[key].factors
        require(
            len(milestones) == len(factors) and list(milestones) == sorted(milestones),
            f"{key}.milestones must rise, and have one entry of {key}.factors each.",
        )
    stage = config.train.pretrain.objective
    look_up("train.pretrain.objective", stage, dict.fromkeys(("supervised", "contrastive")))
    require(
        len(config.train.head_weights) == 3,
        "train.head_weights must be three numbers: for the episodic, dense and global heads.",
    )
    require(not 0 < config.eval.zoom < 1, "eval.zoom must be 0 for the whole frame, or 1 to 4.")
    require(
        not 0 < config.eval.dirichlet < 0.1,
        "eval.dirichlet must be 0 for balanced queries, or else 0.1 or more.",
    )
    require(
        not (config.eval.episode_list and config.eval.dirichlet),
        "eval.episode_list already fixes the queries. Leave eval.dirichlet at 0.",
    )
    fractions = config.data.split_fractions
    require(
        len(fractions) == 3 and math.isclose(sum(fractions), 1),
        f"data.split_fractions must be three shares (train, val, test) that sum to 1, "
        f"not {fractions}.",
    )


def _check_value(key: str, value: Any) -> None:
    rule = key.replace("train.pretrain.", "train.")
    if rule in _CHOICES:
        look_up(key, value, dict.fromkeys(_CHOICES[rule]))
    elif not isinstance(value, str) and key != "eval.datasets" and not is_open(key):
        low, high = _RANGES.get(rule, (0, _LARGEST))
        for item in value if isinstance(value, tuple) else [value]:
            require(
                isinstance(item, int | float) and low <= item <= high,
                f"{key} must lie between {low:,} and {high:,}, and {item!r} does not.",
            )


def _check_variant(key: str, variant: Any, section: str, settings: Mapping[str, Any]) -> None:
    require(isinstance(variant, dict), f"{key} must list dictionaries of keys under {section}.")
    if key == "backbone.variants" and "name" in variant:
        look_up("backbone in backbone.variants", str(variant["name"]), BACKBONES)
        section = f"backbone.{variant['name']}"
        variant = {name: value for name, value in variant.items() if name != "name"}
    for name, value in variant.items():
        if not is_open(setting := f"{section}.{name}"):
            require(
                setting in settings,
                f"{key} changes {name}, but there is no {setting}. Mend it, or clear it with "
                f"--config.{key}='()'. {suggest(setting, settings)}",
            )
            kind = type(settings[setting])
            require(
                type(value) is kind or (kind, type(value)) == (float, int),
                f"In {key}, {name} cannot be {value!r}.",
            )
            _check_value(setting, value)
