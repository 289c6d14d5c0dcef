"""Settings of the whole process that make JAX start and run faster."""

import contextlib
import ctypes
import importlib.util
import os
import platform
from pathlib import Path

import jax

from fsl_jax import remote
from fsl_jax.errors import require
from fsl_jax.files import StrPath, default_cache_dir

_MAX_CPU_DEVICES = 8  # Each holds its own copy of the weights and of the cached features.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def prepare(given: StrPath | None) -> Path:
    """Returns the cache folder. Call before JAX first computes. The user's JAX settings stay."""
    require(not remote.is_remote(given or ""), "The cache must be on a local disk. Name a folder.")
    cache_dir = Path(given or default_cache_dir()).expanduser().absolute()
    _cache_compilations(cache_dir / f"compiled-{os.getuid()}")
    _split_cpu_into_devices()
    # Asking JAX for its platform would start the threads that this has to precede.
    has_accelerator = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if not has_accelerator or jax.config.values["jax_platforms"] == "cpu":
        _keep_freed_memory()
    return cache_dir


def _cache_compilations(folder: Path) -> None:
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    require(
        status.st_uid == os.getuid() and not status.st_mode & 0o022,
        f"Others can write to {folder}, which holds compiled code. Remove it, or choose another "
        "--cache_dir.",
    )
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _split_cpu_into_devices() -> None:
    """Cores that each take whole episodes wait less than cores that share every small operation."""
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] > 0 or "host_platform_device_count" in flags:
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(RuntimeError):  # Too late once JAX has started, as in a notebook.
        jax.config.update("jax_num_cpu_devices", min(cores or 1, _MAX_CPU_DEVICES))


def _keep_freed_memory() -> None:
    """XLA allocates a step's scratch anew each time. Faulting fresh pages in can double a step."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)
