"""A run's folder: who may use it, and how evaluations are filed."""

import contextlib
import json
import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

import fsl_jax
from fsl_jax import files
from fsl_jax.config.identity import default_settings
from fsl_jax.errors import UserError, require
from fsl_jax.protocols import weights

_RECORD = "config.json"
_OUTPUTS = (
    "checkpoints",
    "evals",
    "metrics.jsonl",
    "probes.jsonl",
    "results.json",
    "episodes.csv",
    "report.html",
    "seconds.json",
    "scores",
    "submission",
    "pretraining",
    "models",
    "lists",
    "initial_sets",
    "predictions",
    "mistakes.csv",
)
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


def make_record(settings: Mapping[str, Any], training: Mapping[str, Any]) -> dict[str, Any]:
    """The content of `config.json`. `training` holds all that must not change on resuming."""
    versions = {"fsl_jax": fsl_jax.__version__, "python": platform.python_version()}
    return {
        "format": 1,
        "config": settings,
        "training": training,
        "versions": versions | {name: metadata.version(name) for name in _LIBRARIES},
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
    }


@contextlib.contextmanager
def claim(workdir: Path, record: Mapping[str, Any]) -> Iterator[None]:
    """Holds the workdir, which must be new or have the same training."""
    with files.locked(workdir, "run"):
        stored = _stored_training(workdir)
        if stored is not None and _holds_work(workdir):
            _require_same(workdir, stored, record["training"])
        else:
            files.write(workdir / _RECORD, files.to_json(record))
        yield


def next_evaluation(workdir: Path) -> Path:
    number = 1 + max((int(folder.name) for folder in _numbered(workdir / "evals")), default=0)
    return workdir / "evals" / f"{number:03d}"


def file_evaluation(workdir: Path, record: Mapping[str, Any], contents: Mapping[str, str]) -> None:
    """Keeps an evaluation's files in a new folder under `evals/`, and the usual ones on top too."""
    contents = {_RECORD: files.to_json(record), **contents}
    (workdir / "evals").mkdir(exist_ok=True)
    earlier = max(_numbered(workdir / "evals"), key=lambda each: int(each.name), default=None)
    with files.atomically(next_evaluation(workdir)) as folder:
        folder.mkdir()
        for name, content in contents.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content.encode())
    for name, content in contents.items():
        if name.partition("/")[0] in (_RECORD, *_OUTPUTS):
            (workdir / name).parent.mkdir(exist_ok=True)
            files.write(workdir / name, content)
    # What only the evaluation before had must not pass for this one's. Its folder keeps a copy.
    for kept in earlier.glob("*/run_*") if earlier else ():
        shown = workdir / kept.parent.name / kept.name
        is_stale = f"{kept.parent.name}/{kept.name}" not in contents and shown.is_file()
        if is_stale and shown.read_bytes() == kept.read_bytes():
            shown.unlink()


def _stored_training(workdir: Path) -> dict[str, Any] | None:
    """None for a new workdir. One with files of our names that are not ours is refused."""
    names = (_RECORD, weights.FILE_NAME, *_OUTPUTS)
    if not (present := [name for name in names if (workdir / name).exists()]):
        return None
    try:
        record = json.loads((workdir / _RECORD).read_bytes())
        require(record["format"] == 1, f"{workdir} was written by a newer fsl_jax. Upgrade.")
        return dict(record["training"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise UserError(
            f"{workdir} holds {', '.join(present)} but no {_RECORD} from an fsl_jax run, so "
            "nothing there was touched. Name another --workdir."
        ) from None


def _holds_work(workdir: Path) -> bool:
    """A run that failed before its first checkpoint does not bind the workdir to its settings."""
    saved = _numbered(workdir / "checkpoints") + _numbered(workdir / "evals")
    saved += workdir.glob("lists/run_*.txt")
    return bool(saved) or (workdir / weights.FILE_NAME).exists()


def _numbered(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if path.name.isdecimal()]


def _require_same(workdir: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    # A setting that is newer than the workdir had, in effect, its default.
    stored = {key: value for key, value in default_settings().items() if key in wanted} | dict(
        stored
    )
    differences = [
        f"\n  {key}: {stored.get(key, 'not set')} there, {wanted.get(key, 'not set')} now"
        for key in sorted(
            {*stored, *wanted}, key=lambda key: (key not in stored or key not in wanted, key)
        )
        if stored.get(key) != wanted.get(key)
    ]
    reuse = f" To start from its backbone, add --config.backbone.weights={workdir}"
    require(
        not differences,
        f"{workdir} was trained differently:{''.join(differences)}\nUndo the change to resume, or "
        f"name another --workdir.{reuse * (workdir / weights.FILE_NAME).exists()}",
    )
