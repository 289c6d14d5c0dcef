"""Orbax checkpoints. Nothing else imports Orbax."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from fsl_jax.errors import UserError
from fsl_jax.learners.base import Tree


class Checkpoints:
    """The two newest checkpoints of a run. Each appears whole or not at all."""

    def __init__(self, manager: ocp.CheckpointManager) -> None:
        self._manager = manager

    def save(self, step: int, tree: Tree) -> None:
        self._manager.save(step, args=ocp.args.StandardSave(_by_name(tree)))

    def restore(self, like: Tree) -> tuple[int, Tree]:
        """The newest step and its tree, placed as `like` is; or 0 and `like` itself."""
        step = self._manager.latest_step()
        if step is None:
            return 0, like
        names = _by_name(like)
        try:
            restored = self._manager.restore(step, args=ocp.args.StandardRestore(names))
        except Exception as error:  # Orbax raises plain Exception for unreadable arrays.
            folder = self._manager.directory / str(step)
            raise UserError(
                f"Cannot restore {folder}: {str(error).splitlines()[0][:200]} If the model's code "
                "has changed, use a new workdir. If the folder is damaged, move it away to resume "
                "from the checkpoint before it."
            ) from None
        return step, jax.tree.unflatten(
            jax.tree.structure(like), [restored[name] for name in names]
        )


@contextlib.contextmanager
def open_checkpoints(folder: Path) -> Iterator[Checkpoints]:
    """Saves go on in the background; leaving the block waits for them."""
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(2), cleanup_tmp_directories=True
    )
    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        yield Checkpoints(manager)


def _by_name(tree: Tree) -> dict[str, jax.Array]:
    """Leaves by path, so that the stored form does not depend on our or Optax's record classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
