"""Where a run really writes: in its workdir, a remote one's mirror, or a follower's scratch."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flax import serialization

from fsl_jax import hosts, remote
from fsl_jax.config.defaults import flatten
from fsl_jax.errors import UserError, require
from fsl_jax.protocols import weights, workdir

_PLACES = "data.path", "eval.paths.", "backbone.weights"
# All that decides which steps and episodes are still to do, but for checkpoints.
_PROGRESS = "**/config.json", f"**/{weights.FILE_NAME}", "scores/*.jsonl"


@contextlib.contextmanager
def opened(place: Any, record: Mapping[str, Any], digests: Sequence[str] = ()) -> Iterator[Path]:
    """Claims the workdir at `place`, and yields the local folder that stands for it.

    All hosts must have the same `record`, and the same `digests` of their test data.
    """
    with contextlib.ExitStack() as stack:
        folder, refusal = place, ""
        try:
            folder = stack.enter_context(_local(place))
            stack.enter_context(workdir.claim(folder, record))
        except (UserError, OSError) as error:
            refusal = str(error).replace(str(folder), str(place))
        refusal = hosts.from_leader(refusal.encode()).decode() or refusal
        require(not refusal, refusal)
        if hosts.are_several():
            _follow(folder, record, digests)
        yield folder


@contextlib.contextmanager
def _local(place: Any) -> Iterator[Path]:
    if not hosts.is_leader():
        with tempfile.TemporaryDirectory(prefix="fsl_jax-") as scratch:
            yield Path(scratch)
    elif remote.is_remote(place):
        with remote.mirrored(place) as mirror:
            yield mirror
    else:
        yield place


def _follow(folder: Path, record: Mapping[str, Any], digests: Sequence[str]) -> None:
    """Gives the other hosts what the leader has done, so that all take the same path."""
    settings = {k: v for k, v in flatten(record["config"]).items() if not k.startswith(_PLACES)}
    own = json.dumps([record["training"], settings, digests])
    require(
        not hosts.on_any(hosts.from_leader(own.encode()).decode() != own),
        "The hosts differ in their settings or their data. Give all the same command and copy.",
    )
    found = {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for pattern in _PROGRESS
        for file in folder.glob(pattern)
        if file.relative_to(folder).parts[0] not in ("evals", "submission")
    }
    sent = serialization.msgpack_restore(hosts.from_leader(serialization.msgpack_serialize(found)))
    for name, content in () if hosts.is_leader() else sent.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
