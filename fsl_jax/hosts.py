"""Several processes as one run. All run the same code; the leader alone keeps what they write."""

import contextlib
import importlib.util
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from fsl_jax.errors import Terminated, require

_GIVEN = "JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"
_TASK_COUNTS = "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"
_TPU_DEVICES = "/dev/accel0", "/dev/vfio/0"
_HEARTBEAT_SECONDS = 30


def join() -> None:
    """Connects to the other hosts, if the environment names any. It must precede all computing."""
    address, count, number = given = [os.environ.get(name, "") for name in _GIVEN]
    is_launched = any(os.environ.get(name, "1") != "1" for name in _TASK_COUNTS)
    is_pod = importlib.util.find_spec("libtpu") and any(map(os.path.exists, _TPU_DEVICES))
    if (
        jax.distributed.is_initialized()
        or count == "1"
        or not (any(given) or is_launched or is_pod)
    ):
        return
    options: dict[str, Any] = {}
    if count or number or not (is_launched or is_pod):
        require(
            ":" in address
            and count.isdecimal()
            and number.isdecimal()
            and int(number) < int(count),
            "Set all of JAX_COORDINATOR_ADDRESS (host:port), JAX_NUM_PROCESSES and JAX_PROCESS_ID "
            "(from 0), or none.",
        )
        is_loopback = address.startswith(("localhost:", "127."))
        options = {
            "coordinator_address": address,
            "num_processes": int(count),
            "process_id": int(number),
            "coordinator_bind_address": address if is_loopback else None,
            "cluster_detection_method": "deactivate",
        }
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, **options)
    except RuntimeError as error:
        if "must be called before" not in str(error):
            raise
        # As in a notebook on a TPU VM that is no part of a pod.
        require(
            not (options or is_launched or are_several()),
            "JAX has started, and can no longer join the other hosts. Call fsl_jax.run before any "
            "other JAX code, or set JAX_NUM_PROCESSES=1 to run alone.",
        )


def are_several() -> bool:
    return jax.process_count() > 1


def is_leader() -> bool:
    return jax.process_index() == 0


def from_leader(content: bytes) -> bytes:
    """The leader's `content`, on every host."""
    if not are_several():
        return content
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(len(content))))
    # Padded to few lengths, each of which is compiled.
    padded = np.zeros(max(1 << size.bit_length(), 2**16), np.uint8)
    if is_leader():
        padded[:size] = np.frombuffer(content, np.uint8)
    return np.asarray(multihost_utils.broadcast_one_to_all(padded))[:size].tobytes()


def on_any(condition: bool) -> bool:
    """Whether it holds on any host. Hosts must decide alike whatever changes their programs."""
    if not are_several():
        return condition
    return bool(multihost_utils.process_allgather(np.bool_(condition)).any())


@contextlib.contextmanager
def on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    """Only the main thread can handle signals; in any other this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def terminate() -> None:
    raise Terminated
