"""Protocols turn settings into results. They alone own the labels, and read a ConfigDict."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import hosts, remote, runtime
from fsl_jax.config.checks import check
from fsl_jax.config.loading import completed
from fsl_jax.config.sequential import is_sequential
from fsl_jax.errors import look_up, require
from fsl_jax.files import StrPath
from fsl_jax.protocols import cdfsl, episodic
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.model import build_model
from fsl_jax.protocols.sequential import active, online
from fsl_jax.reports.results import Results
from fsl_jax.reports.sequential import SequentialResults

PROTOCOLS: dict[str, Callable[[ConfigDict, Inputs, Path | None], Results | SequentialResults]] = {
    "episodic": episodic.run,
    "cdfsl": cdfsl.run,
    "cdfsl_unlabeled": cdfsl.run,
    "active": active.run,
    "online": online.run,
}


def run(
    config: ConfigDict,
    workdir: StrPath | None = None,
    *,
    data_dir: StrPath = "data",
    cache_dir: StrPath | None = None,
    arrays: Any = None,
) -> Results | SequentialResults:
    """Trains or resumes, evaluates, and writes the result files.

    Args:
        config: From `load_config`. It is not changed.
        workdir: By default `runs/<experiment>-<hash of the training settings>`. It may be a
            `gs://` path, and so may `data_dir`.
        data_dir: The data set `name` is looked for in `data_dir/name`, unless `data.path` is set.
        cache_dir: For decoded images and compiled programs; by default `~/.cache/fsl_jax`.
        arrays: The data set `folder`, as `(images, labels)` or a dictionary of such by split.

    Raises:
        UserError: If the settings, the data or the workdir are at fault.
    """
    return start(inputs_of(config, data_dir, cache_dir, arrays), workdir)


def inputs_of(
    config: ConfigDict, data_dir: StrPath, cache_dir: StrPath | None, arrays: Any
) -> Inputs:
    """Checks the settings, and readies the process."""
    config = completed(config)
    look_up("protocol", config.protocol, PROTOCOLS)
    check(config)
    require(
        arrays is None or "folder" in (config.data.name, *config.eval.get("datasets", ())),
        f"The arrays stand for the data set folder. Set data.name to that, not {config.data.name}.",
    )
    inputs = Inputs(config, remote.path(data_dir), runtime.prepare(cache_dir), arrays)
    hosts.join()
    require(
        not (is_sequential(config) and hosts.are_several()),
        "Active and online learning run on one host. Start one process.",
    )
    return inputs


def require_buildable(inputs: Inputs) -> None:
    """Refuses a learner, a backbone or weights that cannot be had, without reading any data."""
    if not is_sequential(config := completed(inputs.config)) and config.train.separately == "none":
        build_model(config, dataclasses.replace(inputs).weights(config.backbone.weights))


def start(inputs: Inputs, workdir: StrPath | None) -> Results | SequentialResults:
    place = remote.path(workdir) if workdir else None
    with hosts.on_sigterm(hosts.terminate):
        results = PROTOCOLS[inputs.config.protocol](inputs.config, inputs, place)
    if place is None or results.workdir == place:
        return results
    # It was written through a local copy, which is gone.
    moved = {
        name: place / path.relative_to(results.workdir).as_posix()
        for name, path in vars(results).items()
        if isinstance(path, Path)
    }
    return dataclasses.replace(results, **moved)
