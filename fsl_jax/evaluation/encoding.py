"""Runs a learner's `encode` over many images, on every device."""

import dataclasses
import functools
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fsl_jax import hosts, parallel
from fsl_jax.augment import to_float
from fsl_jax.data.image_set import Pixels
from fsl_jax.evaluation.cost import count_work
from fsl_jax.evaluation.feature_cache import FeatureCache, Store, image_key, program_name
from fsl_jax.learners.base import FrozenEncode, Tree, Variables
from fsl_jax.progress import progress_bar

_CPU_PIXELS, _ACCELERATOR_PIXELS = 2**16, 2**21  # In one device's batch.
_ROWS_AT_ONCE = 128  # To and from the feature cache.

Encode = Callable[[Variables, Array], Tree]


@dataclasses.dataclass
class Encoder:
    """Encodes images into a table whose leaves are flat, [rows, values].

    Attributes:
        encode: A `FrozenEncode` keeps what its backbone gives in the `cache`, if there is one.
        variables: Of the learner.
        shape: Of all the images, [n, size, size, channels].
        resources: Limits on devices and memory.
        quiet: Show no progress bar.
        output: The shape and type of one image's encoding, before it is flattened.
        capacity: How many encodings fit the memory budget.
    """

    encode: Encode
    variables: Variables
    shape: tuple[int, ...]
    resources: parallel.Resources
    cache: FeatureCache | None = None
    quiet: bool = False

    def __post_init__(self) -> None:
        pixels = _CPU_PIXELS if jax.default_backend() == "cpu" else _ACCELERATOR_PIXELS
        batch_size = min(math.ceil(pixels / math.prod(self.shape[1:3])), self.shape[0])
        self._plan = parallel.batch_plan(batch_size, self.resources)
        self._batch = jax.ShapeDtypeStruct((batch_size, *self.shape[1:]), np.uint8)
        self.output = self._one_row(self.encode, self.variables)
        self._row_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.output))
        self.capacity = max(self.resources.budget_mb * 2**20 // self._row_bytes, 1)

    def is_worth_storing(self, rows: int) -> bool:
        """Whether so many encodings are better kept in a temporary file than made again."""
        free = shutil.disk_usage(tempfile.gettempdir()).free
        return not hosts.on_any(rows * self._row_bytes >= free / 2)

    def __call__(
        self, images: Pixels, rows: np.ndarray, length: int = 0, on_disk: bool = False
    ) -> Tree:
        """The encodings of `images[rows]`, and after them zeros up to `length` rows."""

        def allocate(like: jax.ShapeDtypeStruct) -> np.ndarray:
            shape = max(len(rows), length), like.size
            if not on_disk:
                return np.zeros(shape, like.dtype)
            with tempfile.TemporaryFile() as file:  # The mapping keeps it alive.
                return np.memmap(file, like.dtype, "w+", shape=shape)

        table, start = jax.tree.map(allocate, self.output), 0
        for part in self._parts(images, rows):
            for column, values in zip(*map(jax.tree.leaves, (table, part)), strict=True):
                column[start : start + len(values)] = values
            start += len(values)
        return table

    def _parts(self, images: Pixels, rows: np.ndarray) -> Iterator[Tree]:
        def computed(function: Encode, given: Tree, rows: np.ndarray) -> Iterator[Tree]:
            parts = _mapped(self._plan, _on_pixels, function, given, images.__getitem__, rows)
            return parts if self.quiet else _counted(parts, len(rows))

        if self.cache and isinstance(encode := self.encode, FrozenEncode) and self._store_name:
            like = self._one_row(encode.embed, self.variables["backbone"])
            keys = np.array([image_key(x) for part in _split(rows) for x in images[part]], object)
            with self.cache.open(self._store_name) as store:
                missing = np.array([key not in store for key in keys])
                size = 4 * missing.sum() * sum(each.size for each in jax.tree.leaves(like))
                if self.cache.make_room(int(size)):
                    weights = self._placed["backbone"]
                    _fill(store, keys[missing], computed(encode.embed, weights, rows[missing]))
                    yield from self._finished(encode, store, keys, like)
                    return
        yield from computed(self.encode, self._placed, rows)

    def _finished(
        self, encode: FrozenEncode, store: Store, keys: np.ndarray, like: Tree
    ) -> Iterator[Tree]:
        leaves, structure = jax.tree.flatten(like)
        cuts = np.cumsum([leaf.size for leaf in leaves])[:-1]

        def read(keys: np.ndarray) -> Tree:
            return jax.tree.unflatten(structure, np.hsplit(store.get(list(keys)), cuts))

        plan = parallel.batch_plan(_ROWS_AT_ONCE // 4, self.resources)
        return _mapped(plan, _called, encode.finish, self._placed, read, keys)

    def _one_row(self, function: Encode, given: Tree) -> Tree:
        batch = _on_pixels.eval_shape(function, _shapes(given), self._batch)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batch)

    @functools.cached_property
    def _placed(self) -> Variables:
        return parallel.replicate(self.variables, self._plan.mesh)

    @functools.cached_property
    def _store_name(self) -> str:
        """Empty if the backbone is too quick to be worth caching."""
        assert self.cache and isinstance(self.encode, FrozenEncode)
        embed, weights = self.encode.embed, self.variables["backbone"]
        call, arguments = functools.partial(_on_pixels, embed), (_shapes(weights), self._batch)
        if count_work(call, arguments, 1 / self._batch.shape[0]).total() < self.cache.least_work:
            return ""
        images = jax.ShapeDtypeStruct((2, *self.shape[1:]), np.uint8)
        return program_name(_on_pixels.lower(embed, _shapes(weights), images), weights)


@functools.partial(jax.jit, static_argnums=0)
def _on_pixels(encode: Encode, variables: Variables, pixels: Array) -> Tree:
    return encode(variables, to_float(pixels))


def _called(function: Encode, variables: Variables, inputs: Tree) -> Tree:
    return function(variables, inputs)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _flat(plan: parallel.Plan, call: Callable, function: Encode, given: Tree, batch: Tree) -> Tree:
    def flat(given: Tree, chunk: Tree) -> Tree:
        return jax.tree.map(lambda x: jnp.reshape(x, (len(x), -1)), call(function, given, chunk))

    return parallel.map_chunks(plan, flat, given, batch)


def _mapped(
    plan: parallel.Plan,
    call: Callable,
    function: Callable,
    given: Tree,
    read: Callable[[np.ndarray], Tree],
    items: np.ndarray,
) -> Iterator[Tree]:
    """Yields `call(function, given, read(batch))`, flat, for one batch of `items` after another."""
    starts = range(0, len(items), plan.slots)
    shares = (parallel.own_share(plan.numbers(i, len(items)), plan.sharded) for i in starts)
    batches = (parallel.from_own_share(read(items[share]), plan.sharded) for share in shares)
    results = (_flat(plan, call, function, given, batch) for batch in batches)
    for start, result in zip(starts, parallel.one_ahead(results), strict=True):
        count = min(plan.slots, len(items) - start)
        yield jax.tree.map(lambda x, count=count: np.asarray(x)[:count], result)


def _counted(parts: Iterable[Tree], total: int) -> Iterator[Tree]:
    with progress_bar("Encoding", total, "image") as bar:
        for part in parts:
            yield part
            bar.update(len(jax.tree.leaves(part)[0]))


def _fill(store: Store, keys: np.ndarray, parts: Iterable[Tree]) -> None:
    waiting: list[np.ndarray] = []
    for part in parts:
        waiting.extend(np.hstack(jax.tree.leaves(part)))
        if len(waiting) >= min(_ROWS_AT_ONCE, len(keys)):
            store.put(list(keys[: len(waiting)]), np.stack(waiting))
            keys, waiting = keys[len(waiting) :], []


def _split(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))


def _shapes(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)
