"""Protocols turn settings into results. They alone own the labels, and read a ConfigDict."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import runtime
from fsl_jax.config.checks import check
from fsl_jax.config.loading import completed
from fsl_jax.errors import look_up, require
from fsl_jax.files import StrPath
from fsl_jax.protocols import cdfsl, episodic
from fsl_jax.protocols.inputs import Inputs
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
        workdir: By default `runs/<experiment>-<hash of the training settings>`.
        data_dir: The data set `name` is looked for in `data_dir/name`, unless `data.path` is set.
        cache_dir: For decoded images and compiled programs; by default `~/.cache/fsl_jax`.
        arrays: The data set `folder`, as `(images, labels)` or a dictionary of such by split.

    Raises:
        UserError: If the settings, the data or the workdir are at fault.
    """
    config = completed(config)
    protocol = look_up("protocol", config.protocol, PROTOCOLS)
    check(config)
    require(
        arrays is None or "folder" in (config.data.name, *config.eval.get("datasets", ())),
        f"The arrays stand for the data set folder. Set data.name to that, not {config.data.name}.",
    )
    inputs = Inputs(config, runtime.local_folder(data_dir), runtime.prepare(cache_dir), arrays)
    return protocol(config, inputs, Path(workdir).expanduser() if workdir else None)
