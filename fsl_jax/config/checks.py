"""Refuses settings that cannot work, before any data is read."""

import math

from ml_collections import ConfigDict

from fsl_jax.config.defaults import flatten, is_open
from fsl_jax.data.catalog import describe
from fsl_jax.data.sampling import MAX_EPISODES
from fsl_jax.errors import look_up, require
from fsl_jax.training.mining import MINING
from fsl_jax.training.optimizers import OPTIMIZERS, SCHEDULES

_CHOICES = {
    "train.objective": ("auto", "episodic", "supervised"),
    "train.mining": MINING,
    "eval.support": ("random", "hard", "easy"),
    "train.optimizer.name": OPTIMIZERS,
    "train.optimizer.schedule": SCHEDULES,
    "resources.feeder": ("auto", "device", "stream"),
}
_LARGEST = 2**31 - 1
# Bounds, inclusive, of a number or of each item of a tuple. Other numbers lie in [0, 2**31).
_RANGES = {
    "data.image_size": (8, 1024),
    "data.split_fractions": (0, 1),
    "backbone.conv4.width": (1, 4096),
    "backbone.resnet10.width": (1, 1024),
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
    "eval.search.steps": (1, 10_000),
    "eval.search.rate": (0.01, 10_000),
    "eval.search.radius": (0.01, 10_000),
    "eval.forgetting.group": (1, 10_000),
    "eval.forgetting.thresholds": (0.001, 1),
    "resources.budget_mb": (1, _LARGEST),
}


def check(config: ConfigDict) -> None:
    for key, value in flatten(config).items():
        if key in _CHOICES:
            look_up(key, value, dict.fromkeys(_CHOICES[key]))
        elif not isinstance(value, str) and key != "eval.datasets" and not is_open(key):
            low, high = _RANGES.get(key, (0, _LARGEST))
            for item in value if isinstance(value, tuple) else [value]:
                require(
                    isinstance(item, int | float) and low <= item <= high,
                    f"{key} must lie between {low:,} and {high:,}, and {item!r} does not.",
                )
    for name in (config.data.name, *config.eval.datasets, *config.eval.paths):
        describe(str(name))
    require(
        config.data.name not in config.eval.paths,
        f"{config.data.name} is data.name, so its folder is set by data.path, not eval.paths.",
    )
    shots, optimizer = config.eval.shots, config.train.optimizer
    require(
        shots and all(type(count) is int for count in shots) and len(set(shots)) == len(shots),
        f"eval.shots must be different whole numbers, such as 1,5, not {shots}.",
    )
    require(
        len(optimizer.milestones) == len(optimizer.factors)
        and list(optimizer.milestones) == sorted(optimizer.milestones),
        "train.optimizer.milestones must rise, and have one entry of train.optimizer.factors each.",
    )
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
