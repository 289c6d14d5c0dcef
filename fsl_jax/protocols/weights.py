"""`weights.msgpack`: the selected variables of a finished run, and what they were trained on."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from flax import serialization

from fsl_jax import files, remote
from fsl_jax.backbones import BACKBONES, published
from fsl_jax.backbones.ensemble import side_by_side
from fsl_jax.errors import UserError, require
from fsl_jax.learners.base import Variables

FILE_NAME = "weights.msgpack"
OUTSIDE = "outside data"
"""Under which `Weights.seen` records a published backbone's pretraining."""


class Weights(NamedTuple):
    """A trained model.

    Attributes:
        variables: The backbone's and, if training ran the learner, the head's.
        backbone: The config's `backbone.name` and its options.
        image_shape: [size, size, channels] of the training images.
        episodic: The `learner`, `shots` and `mining` of episodic training; empty if supervised.
        step: The training step that was selected.
        seen: For each data set, the classes used in training or selection, by any run that these
            weights descend from.
        departures: How that data differed from the published benchmarks'.
        framing: The `zoom` and `library` of the published backbone that these descend from, if any.
    """

    variables: Variables
    backbone: dict[str, Any]
    image_shape: list[int]
    episodic: dict[str, Any]
    step: int
    seen: dict[str, list[str]]
    departures: list[str]
    framing: dict[str, Any] | None = None

    @property
    def digest(self) -> str:
        leaves = jax.tree.leaves(jax.device_get(self.variables["backbone"]))
        return hashlib.sha256(b"".join(leaf.tobytes() for leaf in leaves)).hexdigest()[:16]


def unlabeled_name(dataset: str) -> str:
    """Under which `Weights.seen` records a target's unlabelled images."""
    return f"unlabelled {dataset}"


def model_folder(workdir: Path, key: str) -> Path:
    """Where one of a run's several models lies. A lone model has an empty key."""
    return workdir / "models" / key if key else workdir


def save_weights(workdir: Path, weights: Weights) -> None:
    facts = weights._asdict()
    variables = serialization.to_state_dict(jax.device_get(facts.pop("variables")))
    content = {"format": 1, "variables": variables, "facts": json.dumps(facts)}
    files.write(workdir / FILE_NAME, serialization.msgpack_serialize(content))


def find_weights(given: str, local: Callable[[str], Path] = remote.local) -> Weights:
    """From a workdir, a published model's folder or, if there is no such folder, the hub.

    Several, with `+` between them, make an ensemble.
    """
    if "+" in given and not Path(given).expanduser().exists():
        return _joined({part: find_weights(part, local) for part in given.split("+")})
    folder = local(given)
    # A mistyped workdir, such as runs/a, looks like a hub name too.
    if (
        not folder.exists()
        and published.HUB_NAME.fullmatch(given)
        and not _holds_runs(folder.parent)
    ):
        folder = published.download(given)
    if (folder / FILE_NAME).exists() or not any(folder.glob("*.safetensors")):
        return load_weights(folder)
    name, options, collections, size, zoom, library = published.read(folder)
    framing = {"zoom": zoom, "library": library}
    backbone = {"name": name, name: options | {"input_size": size}}
    return Weights(
        {"backbone": collections}, backbone, [size, size, 3], {}, 0, {OUTSIDE: []}, [], framing
    )


def _joined(parts: Mapping[str, Weights]) -> Weights:
    """Members that disagree on the frame all get the whole of it."""
    first, variants = next(iter(parts.values())), []
    seen: dict[str, list[str]] = {}
    for given, part in parts.items():
        name = part.backbone["name"]
        require(
            name in BACKBONES and part.backbone.get("members", 1) == 1,
            f"{given} is an ensemble or a backbone of your own, which + cannot join. Use it alone.",
        )
        require(
            part.image_shape == first.image_shape,
            f"{given} takes images of {part.image_shape}, and the first one of {first.image_shape}."
            " Join only backbones that agree.",
        )
        variant = (part.backbone.get("variants") or [{}])[0]
        variants.append({"name": name} | part.backbone[name] | variant)
        for dataset, classes in part.seen.items():
            seen[dataset] = sorted({*seen.get(dataset, ()), *classes})
    if len(parts) == 1:
        return first
    agree = all(part.framing == first.framing for part in parts.values())
    return Weights(
        {"backbone": side_by_side([part.variables["backbone"] for part in parts.values()])},
        first.backbone | {"members": len(parts), "variants": variants},
        first.image_shape,
        {},
        0,
        seen,
        [reason for part in parts.values() for reason in part.departures],
        first.framing if agree else None,
    )


def _holds_runs(folder: Path) -> bool:
    return folder.name == "runs" or any(folder.glob(f"*/{FILE_NAME}"))


def load_weights(workdir: Path) -> Weights:
    """Tuples and records among the variables come back as dictionaries: see `Model.initialise`."""
    file = workdir / FILE_NAME
    require(
        file.is_file(),
        f"There is no {file}. backbone.weights must name a hub model, a folder with its "
        "safetensors, the workdir of a run that has finished training or, if that trained several "
        "models, a folder under its models/.",
    )
    try:
        content = serialization.msgpack_restore(file.read_bytes())
        return Weights(content["variables"], **json.loads(content["facts"]))
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(
            f"{file} is damaged ({error}). Remove it and repeat that run's command, which writes "
            "it again from the checkpoints."
        ) from None
