"""`fsl-jax sweep`: runs a grid of settings, and gathers the results in one table."""

import dataclasses
import hashlib
import itertools
import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from fsl_jax import files, hosts, protocols, remote
from fsl_jax.config.defaults import flatten
from fsl_jax.config.identity import in_use
from fsl_jax.config.loading import assign, completed, load_config, override
from fsl_jax.errors import require
from fsl_jax.files import StrPath
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.reports.sweep import Sweep

_EXPERIMENT, _MOST_POINTS = "config", 10_000


def sweep(
    config: ConfigDict,
    grid: Mapping[str, Sequence[Any]],
    workdir: StrPath | None = None,
    *,
    data_dir: StrPath = "data",
    cache_dir: StrPath | None = None,
    arrays: Any = None,
    fixed: Mapping[str, Any] | None = None,
) -> Sweep:
    """Runs every combination. Repeating the call skips those that have finished.

    Combinations that train alike share one workdir under `workdir`, and are trained once.

    Args:
        config: The settings that do not vary.
        grid: The values of each dotted key. Keys joined by `+` take a value together, and the key
            `config` takes experiments in place of the first argument.
        workdir: By default `runs/sweep-<experiment>`.
        data_dir, cache_dir, arrays: As in `run`.
        fixed: Settings by dotted key that hold for every experiment under `config`.
    """
    points = list(_points(config, grid, fixed or {}))
    place = remote.path(workdir or f"runs/sweep-{config.name}")
    require(not remote.is_remote(place), "A sweep needs a local workdir. Copy it afterwards.")
    swept = tuple(key for keys in grid for key in keys.split("+"))
    # Every point's settings are checked before the first runs.
    prepared = [protocols.inputs_of(each, data_dir, cache_dir, arrays) for _, each in points]
    used = {key for inputs in prepared for key in flatten(in_use(inputs.config))}
    unused = ", ".join(sorted(set(swept) - used - {_EXPERIMENT}))
    require(not unused, f"No run of the sweep uses {unused}. Choose the method that has it.")
    for inputs in prepared:
        protocols.require_buildable(inputs)
    require(not hosts.are_several(), "A sweep runs on one host. Give each a part of the grid.")
    with files.locked(place, "sweep"):
        log, rows = files.Log(place / "finished.jsonl"), []
        finished = {record["key"]: record for record in log.kept}
        for number, ((point, _), inputs) in enumerate(zip(points, prepared, strict=True), 1):
            if (key := _key(inputs)) not in finished:
                runs = place / _code_digest(inputs.config)  # Other code must train anew.
                print(f"Run {number} of {len(points)}: {point}", file=sys.stderr, flush=True)
                results = protocols.start(dataclasses.replace(inputs, runs=runs, swept=swept), None)
                evaluation = results.evaluation.relative_to(place).as_posix()
                finished[key] = {"key": key, "evaluation": evaluation, "rows": results.rows}
                log.append(finished[key])
                jax.clear_caches()  # A process can map only so many compiled programs.
            evaluation = str(place / finished[key]["evaluation"])
            rows += [point | row | {"evaluation": evaluation} for row in finished[key]["rows"]]
        result = Sweep(rows, list(grid), place)
        for name, content in result.files().items():
            files.write(place / name, content)
    return result


def _points(
    config: ConfigDict, grid: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any]
) -> Iterator[tuple[dict[str, Any], ConfigDict]]:
    require(grid, "Name a setting to vary, as in --vary seed=0,1,2.")
    for key, values in grid.items():
        is_list = hasattr(values, "__len__") and not isinstance(values, str)
        require(is_list and len(values), f"The grid must give {key} a list of values.")
    count = math.prod(map(len, grid.values()))
    require(count <= _MOST_POINTS, f"The grid has {count:,} points; the limit is {_MOST_POINTS:,}.")
    for values in itertools.product(*grid.values()):
        point = {
            k: v.tolist() if hasattr(v, "tolist") else v for k, v in zip(grid, values, strict=True)
        }
        own = load_config(point[_EXPERIMENT]) if _EXPERIMENT in point else completed(config)
        for keys, value in {**fixed, **point}.items():
            for key in filter(_EXPERIMENT.__ne__, keys.split("+")):
                (override if isinstance(value, str) else assign)(own, key, value)
                if keys in point and not isinstance(own[key], tuple):
                    point[keys] = own[key]  # As a number, where it was given as text.
        yield point, own


def _code_digest(config: ConfigDict) -> str:
    """Of the user's own files; empty if the run has none."""
    kinds = (kind for kind in ("backbone", "learner", "strategy") if kind in config)
    named = (Path(config[kind].name.rpartition(":")[0]) for kind in kinds)
    code = b"".join(file.read_bytes() for file in named if file.is_file())
    return f"code-{hashlib.sha256(code).hexdigest()[:8]}" * bool(code)


def _key(inputs: Inputs) -> str:
    """Of the settings, and of the user's code and arrays."""
    settings: dict[str, Any] = in_use(inputs.config) | {"resources": None}
    described = settings, str(inputs.data_dir), _code_digest(inputs.config)
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for leaf in jax.tree.leaves(inputs.arrays):
        digest.update(leaf.tobytes() if hasattr(leaf, "tobytes") else ascii(leaf).encode())
    return digest.hexdigest()[:16]
