"""Maps functions over lists of episodes, encoding each image that they use once."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from fsl_jax import parallel
from fsl_jax.augment import to_float
from fsl_jax.data.feeders import make_feeder
from fsl_jax.data.image_set import Pixels
from fsl_jax.data.sampling import Draw
from fsl_jax.evaluation.encoding import Encode, Encoder
from fsl_jax.evaluation.feature_cache import FeatureCache
from fsl_jax.keys import purpose_key
from fsl_jax.learners.base import Tree, Variables, keep_images
from fsl_jax.progress import progress_bar

_SHORTEST_TABLE = 2048

Function = Callable[[Variables, Tree, Tree, Array], Tree]


class Task(NamedTuple):
    """Work to do on each episode of a list.

    Attributes:
        function: `(variables, encoded images, extras, key)` gives a tree of arrays.
        indices: [episodes, images], the rows of each episode's images.
        extras: Whatever else the function needs, with leaves [episodes, ...].
    """

    function: Function
    indices: np.ndarray
    extras: Tree


class EpisodeMap:
    """Runs tasks that share features, for any number of sets of variables, and compiles once.

    Args:
        encode: Gives the features. With `keep_images` there are none to share, and each call is
            fed its own pixels.
        variables: Only their shapes are read.
        images: uint8 [n, size, size, channels], which the tasks index.
        tasks: For example, one for each shot count.
        seed: Of the keys that the functions get.
        resources: Limits on devices and memory.
        cache: Keeps features between runs.
    """

    def __init__(
        self,
        encode: Encode,
        variables: Variables,
        images: Pixels,
        tasks: Sequence[Task],
        seed: int,
        resources: parallel.Resources,
        cache: FeatureCache | None = None,
    ) -> None:
        self._tasks, self._images, self._keeps_images = tasks, images, encode is keep_images
        if self._keeps_images:
            self._runners = [pixel_runner(t, variables, images, seed, resources) for t in tasks]
            return
        self._encoder = encoder = Encoder(encode, variables, images.shape, resources, cache)
        self._blocks = _blocks([task.indices for task in tasks], encoder.capacity)
        self._runners = [
            table_runner(task, variables, encoder.output, len(numbers), seed, resources)
            for task, numbers in zip(tasks, self._blocks[0][0], strict=True)
        ]

    def __call__(self, variables: Variables, label: str) -> list[Tree]:
        """Each task's results, with leaves [episodes, ...]."""
        return joined(self.parts(variables, label, [0] * len(self._tasks)))

    def parts(
        self, variables: Variables, label: str, done: Sequence[int]
    ) -> Iterator[tuple[int, Tree]]:
        """Yields a task's number and its next results, from episode `done[number]` on."""
        total = sum(len(task.indices) for task in self._tasks)
        with progress_bar(label, total, "episode", sum(done)) as bar:
            for number, results in self._runs(variables, done):
                for part in results:
                    yield number, part
                    bar.update(len(jax.tree.leaves(part)[0]))

    def _runs(self, variables: Variables, done: Sequence[int]) -> Iterator[tuple[int, Tree]]:
        if self._keeps_images:
            yield from ((i, run(variables, done[i])) for i, run in enumerate(self._runners))
            return
        blocks = [
            (runs, rows)
            for runs, rows in self._blocks
            if any((numbers >= count).any() for numbers, count in zip(runs, done, strict=True))
        ]
        tables = self._tables(variables, [rows for _, rows in blocks])
        for (runs, rows), table in zip(blocks, tables, strict=True):
            for i, run in enumerate(self._runners):
                yield i, run(variables, table, rows, runs[i], done[i])

    def _tables(self, variables: Variables, blocks: list[np.ndarray]) -> Iterator[Tree]:
        """Each block's features. Where blocks share many, they wait on disk between uses."""
        union = np.unique(blocks)
        encode = functools.partial(
            dataclasses.replace(self._encoder, variables=variables), self._images
        )
        if np.size(blocks) <= 1.25 * len(union) or not self._encoder.is_worth_storing(len(union)):
            for rows in blocks:
                # Tables of few lengths, so that data sets can share a compiled program.
                length = max(1 << len(rows).bit_length(), _SHORTEST_TABLE)
                yield encode(rows, min(length, self._encoder.capacity))
            return
        stored = encode(union, on_disk=True)
        for rows in blocks:
            yield jax.tree.map(operator.itemgetter(np.searchsorted(union, rows)), stored)


def joined(parts: Iterable[tuple[int, Tree]]) -> list[Tree]:
    """Each task's whole results, from its numbered parts."""
    found: dict[int, list[Tree]] = {}
    for number, part in parts:
        found.setdefault(number, []).append(part)
    return [jax.tree.map(lambda *each: np.concatenate(each), *found[i]) for i in sorted(found)]


def table_runner(
    task: Task,
    variables: Variables,
    encoded: Tree,
    count: int,
    seed: int,
    resources: parallel.Resources,
) -> Callable[..., Iterator[Tree]]:
    """`(variables, table, the image in each of its rows, episode numbers)` yields results in parts.

    `encoded` is one image's encoding in shape, and `count` the most episodes in one call.
    """
    plan = _plan(task, variables, encoded, count, resources)
    shapes = tuple(like.shape for like in jax.tree.leaves(encoded))
    call = functools.partial(_on_table, plan, task.function, shapes)

    def run(
        variables: Variables, table: Tree, rows: np.ndarray, numbers: np.ndarray, done: int = 0
    ) -> Iterator[Tree]:
        shared = parallel.replicate((variables, table, np.uint32(seed)), plan.mesh)
        places = np.zeros(rows[-1] + 1, np.int32)
        places[rows] = np.arange(len(rows))
        calls = _calls(plan, numbers, done)
        results = (
            call(shared, (places[task.indices[chosen]], _extras(task, chosen), chosen))
            for chosen, _ in calls
        )
        return _new_results(calls, results)

    return run


def pixel_runner(
    task: Task, variables: Variables, images: Pixels, seed: int, resources: parallel.Resources
) -> Callable[..., Iterator[Tree]]:
    """`(variables, episodes done)` yields results in parts. Its program suits any data set."""
    image, count = jax.ShapeDtypeStruct(images.shape[1:], np.float32), len(task.indices)
    plan = _plan(task, variables, image, count, resources)

    def run(variables: Variables, done: int) -> Iterator[Tree]:
        if not (calls := _calls(plan, np.arange(count), done)):
            return iter(())
        shared = parallel.replicate((variables, np.uint32(seed)), plan.mesh)
        draws = (Draw(task.indices[chosen], chosen.astype(np.int32)) for chosen, _ in calls)
        batches = make_feeder(images, plan.sharded, resources)(draws)
        results = (
            _on_pixels(plan, task.function, shared, (pixels, _extras(task, chosen), numbers))
            for (chosen, _), (pixels, numbers) in zip(calls, batches, strict=True)
        )
        return _new_results(calls, results)

    return run


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _on_table(
    plan: parallel.Plan, function: Function, shapes: tuple, shared: Tree, episodes: Tree
) -> Tree:
    def gather_and_apply(shared: Tree, episode: Tree) -> Tree:
        (variables, table, seed), (places, extras, number) = shared, episode
        columns, structure = jax.tree.flatten(table)
        inputs = (x[places].reshape(-1, *shape) for x, shape in zip(columns, shapes, strict=True))
        given = jax.tree.unflatten(structure, inputs)
        return function(variables, given, extras, _episode_key(seed, number))

    return parallel.map_episodes(plan, gather_and_apply, shared, episodes)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _on_pixels(plan: parallel.Plan, function: Function, shared: Tree, episodes: Tree) -> Tree:
    def apply(shared: Tree, episode: Tree) -> Tree:
        (variables, seed), (pixels, extras, number) = shared, episode
        return function(variables, to_float(pixels), extras, _episode_key(seed, number))

    return parallel.map_episodes(plan, apply, shared, episodes)


def _episode_key(seed: Array, number: Array) -> Array:
    return jax.random.fold_in(purpose_key(seed, "evaluation"), number)


def _extras(task: Task, numbers: np.ndarray | int) -> Tree:
    return jax.tree.map(lambda x: x[numbers], task.extras)


def _plan(
    task: Task, variables: Variables, encoded: Tree, count: int, resources: parallel.Resources
) -> parallel.Plan:
    size = task.indices.shape[1]
    inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), encoded)
    arguments = variables, inputs, _extras(task, 0), jax.eval_shape(jax.random.key, 0)
    return parallel.streaming_plan(
        count, parallel.working_bytes(task.function, *arguments), resources
    )


def _calls(plan: parallel.Plan, numbers: np.ndarray, done: int) -> list[tuple[np.ndarray, slice]]:
    """The episodes of each call that has work left, and which of its results are new.

    A resumed run groups episodes as an unbroken one does, and so rounds as it does.
    """
    calls = [
        (numbers[plan.numbers(i, len(numbers))], slice(max(done - numbers[i], 0), len(numbers) - i))
        for i in range(0, len(numbers), plan.slots)
    ]
    return [(chosen, new) for chosen, new in calls if chosen[-1] >= done]


def _new_results(calls: list[tuple[np.ndarray, slice]], results: Iterable[Tree]) -> Iterator[Tree]:
    for (_, new), result in zip(calls, parallel.one_ahead(results), strict=True):
        yield jax.tree.map(operator.itemgetter(new), jax.device_get(result))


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
