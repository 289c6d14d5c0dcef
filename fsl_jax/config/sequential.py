"""The settings of the `active` and `online` protocols. `docs/active-online.md` explains each."""

import dataclasses

from ml_collections import ConfigDict

from fsl_jax.plugins import option_sections
from fsl_jax.sequential.catalog import ONLINE_LEARNERS, STRATEGIES
from fsl_jax.sequential.judging import JUDGES
from fsl_jax.sequential.pool import PoolModel

PROTOCOLS = ("active", "online")


def sequential_config() -> ConfigDict:
    return ConfigDict(
        {
            "name": "experiment",
            "protocol": "active",
            "seed": 0,
            "data": {"name": "mnist", "path": "", "features": "gradients", "validation": 0},
            "strategy": {"name": "diverse_margin", **option_sections(STRATEGIES)},
            "model": dataclasses.asdict(PoolModel()),
            "learner": {"name": "kernel", **option_sections(ONLINE_LEARNERS)},
            "eval": {
                "runs": 10,
                "initial": 50,
                "budget": 5000,
                "budgets": (50, 100, 150, 250, 350, 500, 750, 1000, 1500, 2500, 3500, 5000),
                "judges": JUDGES,
                "errors": (0.1, 0.05, 0.02, 0.01, 0.006, 0.004),
                "initial_per_class": 5,
                "samples": 10_000,
                # None lets each take a path, or several.
                "initial_sets": None,
                "stream": None,
                "lists": None,
            },
        }
    )


def is_sequential(config: ConfigDict) -> bool:
    """Whether these are such settings, whatever `protocol` has since been set to."""
    return "strategy" in config or (config.get("protocol") in PROTOCOLS and "train" not in config)
