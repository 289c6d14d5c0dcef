"""Maps functions over lists of episodes, encoding each image that they use once."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from fsl_jax import parallel
from fsl_jax.evaluation.encoding import Encoder
from fsl_jax.keys import purpose_key
from fsl_jax.learners.base import Tree, Variables
from fsl_jax.progress import progress_bar


class Task(NamedTuple):
    """Work to do on each episode of a list.

    Attributes:
        function: `(variables, encoded images, extras, key)` gives a tree of arrays.
        indices: [episodes, images], the rows of each episode's images.
        extras: Whatever else the function needs, with leaves [episodes, ...].
    """

    function: Callable[[Variables, Tree, Tree, Array], Tree]
    indices: np.ndarray
    extras: Tree


class EpisodeMap:
    """Runs tasks that share features, for any number of sets of variables, and compiles once.

    Args:
        encoder: Of the images that the tasks index.
        variables: Only their shapes are read.
        tasks: For example, one for each shot count.
        seed: Of the keys that the functions get.
        resources: Limits on devices and memory.
    """

    def __init__(
        self,
        encoder: Encoder,
        variables: Variables,
        tasks: Sequence[Task],
        seed: int,
        resources: parallel.Resources,
    ) -> None:
        self._encoder, self._tasks = encoder, tasks
        self._blocks = _blocks([task.indices for task in tasks], encoder.capacity)
        self._runners = [
            table_runner(task, variables, encoder.output, len(numbers), seed, resources)
            for task, numbers in zip(tasks, self._blocks[0][0], strict=True)
        ]

    def __call__(
        self, variables: Variables, label: str, check: Callable[[Tree], None] | None = None
    ) -> list[Tree]:
        """Each task's results, with leaves [episodes, ...]. `check` sees each part as it comes."""
        parts: list[list[Tree]] = [[] for _ in self._tasks]
        with progress_bar(label, sum(len(task.indices) for task in self._tasks), "episode") as bar:
            for (runs, rows), table in zip(self._blocks, self._tables(variables), strict=True):
                for runner, numbers, results in zip(self._runners, runs, parts, strict=True):
                    for part in runner(variables, table, rows, numbers):
                        if check:
                            check(part)
                        results.append(part)
                        bar.update(len(jax.tree.leaves(part)[0]))
        return [jax.tree.map(lambda *each: np.concatenate(each), *results) for results in parts]

    def _tables(self, variables: Variables) -> Iterator[Tree]:
        """Each block's features. Where blocks share many, they wait on disk between uses."""
        blocks = [rows for _, rows in self._blocks]
        union = np.unique(blocks)
        if np.size(blocks) < 1.25 * len(union) or not self._encoder.is_worth_storing(len(union)):
            yield from (self._encoder(variables, rows) for rows in blocks)
            return
        stored = self._encoder(variables, union, on_disk=True)
        for rows in blocks:
            yield jax.tree.map(operator.itemgetter(np.searchsorted(union, rows)), stored)


def table_runner(
    task: Task,
    variables: Variables,
    encoded: Tree,
    count: int,
    seed: int,
    resources: parallel.Resources,
) -> Callable[[Variables, Tree, np.ndarray, np.ndarray], Iterator[Tree]]:
    """`(variables, table, the image in each of its rows, episode numbers)` yields results in parts.

    `encoded` is one image's encoding in shape, and `count` the most episodes in one call.
    """

    def gather_and_apply(shared: Tree, episode: Tree) -> Tree:
        (variables, table, seed), (places, extras, number) = shared, episode
        inputs = jax.tree.map(
            lambda rows, like: rows[places].reshape(-1, *like.shape), table, encoded
        )
        key = jax.random.fold_in(purpose_key(seed, "evaluation"), number)
        return task.function(variables, inputs, extras, key)

    def episode_bytes() -> int:
        size = task.indices.shape[1]
        inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), encoded)
        extras, key = jax.tree.map(lambda x: x[0], task.extras), jax.eval_shape(jax.random.key, 0)
        return parallel.working_bytes(task.function, variables, inputs, extras, key)

    plan = parallel.streaming_plan(count, episode_bytes(), resources)
    call = jax.jit(functools.partial(parallel.map_episodes, plan, gather_and_apply))

    def run(
        variables: Variables, table: Tree, rows: np.ndarray, numbers: np.ndarray
    ) -> Iterator[Tree]:
        shared = jax.device_put((variables, table, np.uint32(seed)), plan.replicated)
        places = np.zeros(rows[-1] + 1, np.int32)
        places[rows] = np.arange(len(rows))

        def start_from(start: int) -> Tree:
            chosen = numbers[plan.numbers(start, len(numbers))]
            extras = jax.tree.map(lambda x: x[chosen], task.extras)
            return call(shared, (places[task.indices[chosen]], extras, chosen))

        starts = range(0, len(numbers), plan.slots)
        for start, result in zip(starts, parallel.one_ahead(map(start_from, starts)), strict=True):
            real = operator.itemgetter(slice(len(numbers) - start))
            yield jax.tree.map(real, jax.device_get(result))

    return run


def _blocks(lists: list[np.ndarray], capacity: int) -> list[tuple[list[np.ndarray], np.ndarray]]:
    """Cuts the work into blocks whose features fit: (each list's episode numbers, sorted rows).

    The rows are padded to one length, so that one compiled program serves every block.
    """
    count, longest = 1, max(map(len, lists))
    while True:
        cuts = (np.array_split(np.arange(len(indices)), count) for indices in lists)
        runs = [list(block) for block in zip(*cuts, strict=True)]
        used = (np.concatenate(list(map(_rows_used, lists, block))) for block in runs)
        rows = [np.flatnonzero(np.bincount(each)) for each in used]
        most = max(map(len, rows))
        if most <= capacity or count == longest:
            padded = [np.pad(each, (0, most - len(each)), "edge") for each in rows]
            return list(zip(runs, padded, strict=True))
        count = min(math.ceil(count * most / capacity), longest)


def _rows_used(indices: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return indices[numbers].ravel()
