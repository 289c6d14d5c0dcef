"""Maps a function over episodes: sharded across devices, chunk by chunk, `vmap` within a chunk.

Memory follows the chunk size, and no result depends on it or on the devices beyond rounding.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fsl_jax import hosts
from fsl_jax.errors import require

_EPISODES, _IMAGES = "episodes", "images"  # The axes of the mesh.
_MIN_IMAGES_A_DEVICE = 32
_CPU_CHUNK_BYTES = 32 * 2**20  # A CPU is fastest when a chunk stays in its cache.
_CORE_CACHE_BYTES = 2**21  # Without gradients, a chunk can stay in one core's own cache.
_CALL_BYTES = 2**27

Tree = Any
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Resources:
    """How to use the machine. These change speed and memory, not results.

    Attributes:
        devices: Use at most this many; 0 allows all.
        chunk_size: Episodes that a device computes at once; 0 fits it to the memory.
        feeder: `device` keeps images on the device, `stream` reads them through `tf.data`, and
            `auto` streams those that exceed the budget.
        budget_mb: Most megabytes of images, and of features, to keep on a device.
        feature_cache_mb: Most megabytes of features to keep on disk between runs; 0 keeps none.
    """

    devices: int = 0
    chunk_size: int = 0
    feeder: str = "auto"
    budget_mb: int = 1024
    feature_cache_mb: int = 16_384


class Plan(NamedTuple):
    """Where the episodes go: `chunks` chunks of `chunk_size` on each device of the mesh."""

    mesh: Mesh
    episodes: int
    chunk_size: int
    chunks: int

    @property
    def slots(self) -> int:
        """The episodes and the padding that fills the last chunks."""
        return self.mesh.shape[_EPISODES] * self.chunks * self.chunk_size

    @property
    def sharded(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(_EPISODES))

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def numbers(self, start: int, stop: int) -> np.ndarray:
        """An episode number from `start` on for each slot. Padding repeats the last, `stop - 1`."""
        return np.minimum(np.arange(start, start + self.slots), stop - 1)


def make_plan(
    count: int, episode_bytes: Callable[[], int], resources: Resources, images: int = 0
) -> Plan:
    """Spreads `count` episodes evenly over no more devices than help.

    Args:
        count: Episodes in one call.
        episode_bytes: Estimates the working memory of one episode; called only when needed.
        resources: The user's limits.
        images: How many images an episode passes to `over_images`. Devices that get no episode
            of their own then share these.
    """
    devices = _device_count(resources)
    share = math.ceil(count / devices)
    rows = math.ceil(count / share)
    columns = max(min(devices // rows, images // _MIN_IMAGES_A_DEVICE), 1)
    if hosts.are_several():  # Every host must take part, if only with padding.
        columns = max(each for each in range(1, columns + 1) if not devices % each)
        rows = devices // columns
    mesh = _mesh(rows, columns)
    largest = resources.chunk_size or (share > 1 and _chunk_bytes() // episode_bytes()) or 1
    chunks = math.ceil(share / largest)
    return Plan(mesh, count, math.ceil(share / chunks), chunks)


def streaming_plan(count: int, episode_bytes: int, resources: Resources) -> Plan:
    """One of the equal calls that score `count` episodes: long enough to hide its dispatch, and
    short enough to show progress.
    """
    if jax.default_backend() == "cpu" and not resources.chunk_size:
        chunk_size = max(_CORE_CACHE_BYTES // episode_bytes, 1)
        resources = dataclasses.replace(resources, chunk_size=chunk_size)
    plan = make_plan(count, lambda: episode_bytes, resources)
    calls = math.ceil(plan.chunks / max(_CALL_BYTES // (episode_bytes * plan.chunk_size), 1))
    return plan._replace(chunks=math.ceil(plan.chunks / calls))


def batch_plan(batch_size: int, resources: Resources) -> Plan:
    """One chunk of `batch_size` independent items on every device."""
    mesh = _mesh(_device_count(resources), 1)
    return Plan(mesh, mesh.size * batch_size, batch_size, 1)


def replicate(tree: Tree, mesh: Any) -> Tree:
    """On every device. All hosts must give equal values."""
    everywhere = NamedSharding(mesh, PartitionSpec())
    if not hosts.are_several():
        return jax.device_put(tree, everywhere)
    return jax.tree.map(lambda x: from_own_share(np.asarray(x), everywhere), tree)


def own_share(items: Tree, sharding: NamedSharding) -> Tree:
    """Of leaves [slots, ...], the rows that this host's devices take."""
    count = len(jax.tree.leaves(items)[0])
    indices = sharding.addressable_devices_indices_map((count,)).values()
    bounds = [bound for index in indices if index for bound in index[0].indices(count)[:2]]
    return jax.tree.map(lambda x: x[min(bounds) : max(bounds)], items)


def from_own_share(share: Tree, sharding: NamedSharding) -> Tree:
    """Arrays across all hosts, from what each has read for its `own_share`."""
    if not hosts.are_several():
        return jax.device_put(share, sharding)
    return jax.make_array_from_process_local_data(sharding, share)


def one_blas_thread() -> AbstractContextManager[object]:
    """While this holds, NumPy and LAPACK use one thread. Idle ones would spin on XLA's cores."""
    import scipy.linalg  # noqa: F401  Only a library that is loaded can be limited.
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def one_ahead(results: Iterable[T]) -> Iterator[T]:
    """Yields each result once the next is under way, so that reading it idles no device."""
    waiting: list[T] = []
    for result in results:
        yield from waiting
        waiting = [result]
    yield from waiting


def working_bytes(function: Callable[..., Tree], *arguments: Tree) -> int:
    """An upper estimate of a call's memory: the size of every value that it computes."""

    def total(jaxpr: Jaxpr) -> int:
        size = 0
        for equation in jaxpr.eqns:
            inner = sum(map(total, jaxprs_in_params(equation.params)))
            size += inner + sum(
                4 * math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars
            )
        return size

    return max(total(jax.make_jaxpr(function)(*arguments).jaxpr), 1)


def map_chunks(plan: Plan, function: Callable[..., Tree], shared: Tree, items: Tree) -> Tree:
    """Joins `function(shared, chunk)` over the chunks of `items`, whose leaves are [slots, ...]."""
    return _over_chunks(plan, lambda *arguments: ((), function(*arguments)), shared, items)[1]


def map_episodes(plan: Plan, function: Callable[..., Tree], shared: Tree, episodes: Tree) -> Tree:
    """Stacks `function(shared, episode)` over `episodes`, whose leaves are [slots, ...]."""
    return map_chunks(plan, _vectorised(function, plan.chunk_size), shared, episodes)


def map_rows(function: Callable[..., Tree], shared: Tree, rows: Array, batch_size: int) -> Tree:
    """Joins `function(shared, batch)` over full batches of `rows`, on every device."""
    plan = batch_plan(batch_size, Resources())
    plan = plan._replace(chunks=math.ceil(len(rows) / plan.slots))
    padded = jnp.pad(rows, [(0, plan.slots - len(rows))] + [(0, 0)] * (rows.ndim - 1))
    return jax.tree.map(lambda each: each[: len(rows)], map_chunks(plan, function, shared, padded))


def mean_gradient(
    plan: Plan, loss: Callable[..., tuple[Array, Tree]], params: Tree, shared: Tree, episodes: Tree
) -> tuple[tuple[Array, Tree], Tree]:
    """Like `jax.value_and_grad` with `has_aux`, of the mean of `loss((params, shared), episode)`.

    The auxiliary values are averaged too. Padding has no weight. Each chunk is differentiated
    alone, so a small device runs a large batch.
    """
    losses = _vectorised(loss, plan.chunk_size)

    def chunk_loss(params: Tree, shared: Tree, chunk: Tree, weights: Array) -> Tree:
        results = losses((params, shared), chunk)
        return jax.tree.map(lambda each: (weights * each.T).T.sum(0), results)

    def chunk_gradient(arguments: Tree, chunk: Tree) -> Tree:
        return jax.value_and_grad(chunk_loss, has_aux=True)(*arguments, *chunk), ()

    weights = (jnp.arange(plan.slots) < plan.episodes) / plan.episodes
    return _over_chunks(plan, chunk_gradient, (params, shared), (episodes, weights))[0]


def over_images(function: Callable[[Array, Array], Tree], images: Array, mask: Array) -> Tree:
    """`function(images, mask)`, which returns a row an image and a shared part, split by image.

    Each of the episode's devices computes some rows and receives all. Whatever `function` sums
    over images, it must pass through `total_over_images`.
    """
    if (devices := _image_devices()) == 1:
        return function(images, mask)

    def own_part(array: Array) -> Array:
        padded = jnp.pad(array, [(0, -len(array) % devices)] + [(0, 0)] * (array.ndim - 1))
        return padded.reshape(devices, -1, *array.shape[1:])[lax.axis_index(_IMAGES)]

    rows, shared = function(own_part(images), own_part(mask))
    gathered = lax.all_gather(rows, _IMAGES, tiled=True)
    return jax.tree.map(lambda each: each[: len(images)], gathered), shared


def total_over_images(partial_sums: Tree) -> Tree:
    """Adds up over the devices that share one episode's images, if several do."""
    return lax.psum(partial_sums, _IMAGES) if _image_devices() > 1 else partial_sums


def image_numbers(count: int) -> Array:
    """The places, in the whole episode, of the `count` images that this device holds."""
    return jnp.arange(count) + (count * lax.axis_index(_IMAGES) if _image_devices() > 1 else 0)


def _image_devices() -> int:
    return jax.sharding.get_abstract_mesh().shape.get(_IMAGES, 1)


def _device_count(resources: Resources) -> int:
    require(
        not (resources.devices and hosts.are_several()),
        "Several hosts use all their devices. Leave resources.devices at 0.",
    )
    return min(resources.devices or jax.device_count(), jax.device_count())


def _mesh(rows: int, columns: int) -> Mesh:
    return Mesh(np.reshape(jax.devices()[: rows * columns], (rows, columns)), (_EPISODES, _IMAGES))


def _over_chunks(plan: Plan, function: Callable[..., Tree], shared: Tree, items: Tree) -> Tree:
    """`function(shared, chunk)` returns a pair: one part to sum over chunks, and one to join."""
    function = jax.jit(function, inline=True)  # Traced once, though used twice below.

    def on_device(shared: Tree, items: Tree) -> Tree:
        def add_chunk(total: Tree, chunk: Tree) -> Tree:
            summand, rows = function(shared, chunk)
            return jax.tree.map(jnp.add, total, summand), rows

        if plan.chunks == 1:
            total, rows = function(shared, items)
        else:
            chunks = jax.tree.map(lambda x: x.reshape(plan.chunks, -1, *x.shape[1:]), items)
            like, _ = function.eval_shape(shared, jax.tree.map(lambda x: x[0], chunks))
            zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), like)
            total, rows = lax.scan(add_chunk, zeros, chunks)
            rows = jax.tree.map(lambda x: lax.collapse(x, 0, 2), rows)
        return lax.psum(lax.pmean(total, _IMAGES), _EPISODES), rows

    specs = plan.replicated.spec, plan.sharded.spec
    sharded = jax.shard_map(
        on_device, mesh=plan.mesh, in_specs=specs, out_specs=specs, check_vma=False
    )
    total, rows = sharded(shared, items)
    # Each host can read only its own devices.
    return total, lax.with_sharding_constraint(
        rows, plan.replicated
    ) if hosts.are_several() else rows


def _vectorised(function: Callable[..., Tree], chunk_size: int) -> Callable[..., Tree]:
    if chunk_size > 1:
        return jax.vmap(function, in_axes=(None, 0))

    # `vmap` over one episode would still batch the weights that a learner adapts.
    def single(shared: Tree, chunk: Tree) -> Tree:
        result = function(shared, jax.tree.map(lambda x: x[0], chunk))
        return jax.tree.map(lambda x: x[None], result)

    return single


def _chunk_bytes() -> int:
    memory = jax.local_devices()[0].memory_stats()
    return memory["bytes_limit"] // 2 if memory else _CPU_CHUNK_BYTES
