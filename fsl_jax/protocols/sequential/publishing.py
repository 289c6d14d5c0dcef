"""What the two protocols share at their start and their end."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fsl_jax.config import identity
from fsl_jax.config.defaults import flatten
from fsl_jax.protocols import workdir
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.reports import html
from fsl_jax.reports.sequential import SequentialResults


def settings_under(config: ConfigDict, *prefixes: str) -> dict[str, Any]:
    """The settings in use whose dotted keys start so."""
    return {k: v for k, v in flatten(identity.in_use(config)).items() if k.startswith(prefixes)}


def fingerprint(*arrays: np.ndarray) -> str:
    return hashlib.sha256(ascii([each.tolist() for each in arrays]).encode()).hexdigest()[:16]


def verdict(departures: list[str]) -> dict[str, Any]:
    return {"comparable": not departures, "reason": "; ".join(departures) or None}


def default_workdir(inputs: Inputs, settings: dict[str, Any]) -> Path:
    return inputs.runs / identity.default_workdir_name(inputs.config, settings)


def publish(results: SequentialResults, record: Mapping[str, Any], more: Mapping[str, str]) -> None:
    page = html.render_sequential(results, record)
    workdir.file_evaluation(
        results.workdir, record, {**results.files(), **more, "report.html": page}
    )
