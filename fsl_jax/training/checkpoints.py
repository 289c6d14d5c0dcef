"""Orbax checkpoints. Nothing else imports Orbax.

Every device holds the whole state, so the leading host writes it alone and hands it back to the
others. A checkpoint thus suits any number of devices and hosts, and they need share no disk.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import serialization

from fsl_jax import hosts
from fsl_jax.errors import UserError
from fsl_jax.learners.base import Tree

_OVERHEAD_BYTES = 2**20


class Checkpoints:
    """The two newest checkpoints of a run. Each appears whole or not at all."""

    def __init__(self, manager: ocp.CheckpointManager | None) -> None:
        self._manager = manager

    def save(self, step: int, tree: Tree) -> None:
        if self._manager:
            with _saving(self._manager):
                self._manager.wait_until_finished()
                names = _by_name(tree)
                # Orbax survives a full disk, but fills the screen with tracebacks.
                size = sum(each.nbytes for each in names.values()) + _OVERHEAD_BYTES
                if shutil.disk_usage(self._manager.directory).free < size:
                    raise OSError(f"it needs {size / 1e6:,.1f} MB, and the disk has less free.")
                self._manager.save(step, args=ocp.args.StandardSave(names))

    def restore(self, like: Tree) -> tuple[int, Tree]:
        """The newest step and its tree, as NumPy arrays; or 0 and `like`."""
        names = _by_name(like)
        step, restored = _newest(self._manager, names) if self._manager else (0, names)
        if hosts.are_several():
            sent = hosts.from_leader(serialization.msgpack_serialize([step, restored]))
            step, restored = serialization.msgpack_restore(sent)
        return step, jax.tree.unflatten(jax.tree.structure(like), [restored[x] for x in names])


@contextlib.contextmanager
def open_checkpoints(folder: Path) -> Iterator[Checkpoints]:
    """Leaving the block waits for the last save."""
    if not hosts.is_leader():
        yield Checkpoints(None)
        return
    folder.mkdir(exist_ok=True)
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(2),
        cleanup_tmp_directories=True,
        create=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
    )
    manager = ocp.CheckpointManager(folder.resolve(), options=options)
    try:
        yield Checkpoints(manager)
    finally:
        with _saving(manager):
            manager.close()


def _newest(manager: ocp.CheckpointManager, names: dict[str, np.ndarray]) -> tuple[int, Tree]:
    if (step := manager.latest_step()) is None:
        return 0, names
    try:
        restored = manager.restore(step, args=ocp.args.StandardRestore(names))
        if changed := [x for x in names if np.shape(restored[x]) != names[x].shape]:
            raise ValueError(f"{changed[0]} has another shape.")
        return step, restored
    except Exception as error:  # Orbax raises plain Exception for unreadable arrays.
        raise UserError(
            f"Cannot restore {manager.directory / str(step)}: {_cause(error)} If the model's code "
            "has changed, use a new workdir. If the folder is damaged, move it away to resume "
            "from the checkpoint before it."
        ) from None


@contextlib.contextmanager
def _saving(manager: ocp.CheckpointManager) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot save a checkpoint in {manager.directory}: {_cause(error)} The earlier ones "
            "are kept. If the disk is full, make room, and the same command resumes."
        ) from None


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


def _by_name(tree: Tree) -> dict[str, np.ndarray]:
    """Leaves by path, so that the stored form does not depend on our or Optax's record classes."""
    leaves = jax.tree.leaves_with_path(jax.device_get(tree))
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(x) for path, x in leaves
    }
