"""Which settings matter to a run, and which of those define its training."""

import hashlib
import json
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.config.defaults import default_config, flatten
from fsl_jax.config.sequential import sequential_config

TEST_OPTION = "test_"  # A learner's options with this prefix play no part in training.

_FREE_ON_RESUME = ("name", "protocol", "data.path", "train.checkpoint_every", "train.log_every")


def options_section(name: str) -> str:
    """Where `backbone` or `learner` keeps the options of a shipped name or a `file.py:factory`."""
    return "options" if ":" in name else name


def in_use(config: ConfigDict) -> dict[str, Any]:
    """The settings as JSON values, without the options of the factories not chosen."""
    settings = config.to_dict()
    for kind in settings.keys() & {"backbone", "learner", "strategy"}:
        chosen = options_section(settings[kind]["name"])
        settings[kind] = {
            key: value
            for key, value in settings[kind].items()
            if key == chosen or not isinstance(value, dict)
        }
    return json.loads(json.dumps(settings, default=str))


def training_settings(config: ConfigDict, trains_learner: bool) -> dict[str, Any]:
    """The settings, by dotted key, that decide the trained weights.

    The learner's own count only if training runs it: supervised training does not.
    """

    def decides(key: str) -> bool:
        section, option = key.partition(".")[0], key.rpartition(".")[2]
        if section == "learner":
            return trains_learner and not option.startswith(TEST_OPTION)
        return section not in {"eval", "resources"} and key not in _FREE_ON_RESUME

    return {key: value for key, value in flatten(in_use(config)).items() if decides(key)}


def default_settings() -> dict[str, Any]:
    """As JSON values, by dotted key."""
    sequential, few_shot = (
        json.loads(c.to_json()) for c in (sequential_config(), default_config())
    )
    return flatten(sequential) | flatten(few_shot)


def default_workdir_name(config: ConfigDict, training: dict[str, Any]) -> str:
    """Hashes only what differs from the defaults, so that a new setting renames no workdir."""
    defaults = default_settings()
    changed = {key: value for key, value in training.items() if value != defaults.get(key)}
    digest = hashlib.sha256(json.dumps([changed, config.data.path], sort_keys=True).encode())
    return f"{config.name}-{digest.hexdigest()[:8]}"
