"""Runs a learner's `encode` over many images, on every device."""

import functools
import math
import shutil
import tempfile
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from fsl_jax import parallel
from fsl_jax.augment import to_float
from fsl_jax.data.feeders import make_feeder
from fsl_jax.data.image_set import Pixels
from fsl_jax.data.sampling import Draw
from fsl_jax.learners.base import Tree, Variables
from fsl_jax.progress import progress_bar

_CPU_PIXELS, _ACCELERATOR_PIXELS = 2**16, 2**21  # In one device's batch.

Encode = Callable[[Variables, Array], Tree]


class Encoder:
    """Encodes chosen rows of `images` into a table whose leaves are flat, [rows, values].

    Attributes:
        output: The shape and type of one image's encoding, before it is flattened.
        capacity: How many encodings fit the memory budget.
    """

    def __init__(
        self,
        encode: Encode,
        variables: Variables,
        images: Pixels,
        resources: parallel.Resources,
    ) -> None:
        pixels = _CPU_PIXELS if jax.default_backend() == "cpu" else _ACCELERATOR_PIXELS
        batch_size = min(math.ceil(pixels / math.prod(images.shape[1:3])), len(images))
        self._plan = parallel.batch_plan(batch_size, resources)
        self._feed = make_feeder(images, self._plan.sharded, resources)

        @jax.jit
        def encode_pixels(variables: Variables, pixels: Array) -> Tree:
            return encode(variables, to_float(pixels))

        def encode_flat(variables: Variables, pixels: Array) -> Tree:
            return jax.tree.map(lambda x: x.reshape(len(x), -1), encode_pixels(variables, pixels))

        self._call = jax.jit(functools.partial(parallel.map_chunks, self._plan, encode_flat))
        batch = encode_pixels.eval_shape(
            variables, np.zeros((batch_size, *images.shape[1:]), np.uint8)
        )
        self.output = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batch)
        self._row_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.output))
        self.capacity = max(resources.budget_mb * 2**20 // self._row_bytes, 1)

    def is_worth_storing(self, rows: int) -> bool:
        """Whether so many encodings are better kept in a temporary file than made again."""
        free = shutil.disk_usage(tempfile.gettempdir()).free
        return rows * self._row_bytes < free / 2

    def __call__(self, variables: Variables, rows: np.ndarray, on_disk: bool = False) -> Tree:
        def allocate(like: jax.ShapeDtypeStruct) -> np.ndarray:
            if not on_disk:
                return np.empty((len(rows), like.size), like.dtype)
            with tempfile.TemporaryFile() as file:  # The mapping keeps it alive.
                return np.memmap(file, like.dtype, "w+", shape=(len(rows), like.size))

        variables = jax.device_put(variables, self._plan.replicated)
        table = jax.tree.map(allocate, self.output)
        starts = range(0, len(rows), self._plan.slots)
        chosen = (rows[self._plan.numbers(start, len(rows))] for start in starts)
        batches = self._feed(Draw(indices, np.zeros_like(indices)) for indices in chosen)
        results = (self._call(variables, batch.images) for batch in batches)
        with progress_bar("Encoding", len(rows), "image") as bar:
            for start, result in zip(starts, parallel.one_ahead(results), strict=True):
                count = min(self._plan.slots, len(rows) - start)
                for column, values in zip(*map(jax.tree.leaves, (table, result)), strict=True):
                    column[start : start + count] = np.asarray(values)[:count]
                bar.update(count)
        return table
