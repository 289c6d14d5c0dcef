"""Logs with one JSON line for each stretch of steps."""

import statistics
import struct
import time
from pathlib import Path

from fsl_jax import files


def step_log(path: Path, resumed_at: int) -> files.Log:
    """Drops the lines after step `resumed_at`, because those steps are about to be taken again."""
    return files.Log(path, lambda record: record["step"] <= resumed_at)


class MetricsLog:
    """Appends the means of the steps since the last line, for TensorBoard too."""

    def __init__(self, path: Path, resumed_at: int) -> None:
        self._log = step_log(path, resumed_at)
        self._events = path.with_name("tensorboard") / "events.out.tfevents.0.fsl_jax"
        self._events.parent.mkdir(exist_ok=True)
        files.write(self._events, b"".join(map(_event, self._log.kept)))
        self._pending: list[dict[str, float]] = []
        self._origin = time.monotonic() - (self._log.kept[-1]["seconds"] if self._log.kept else 0)

    def add(self, metrics: dict[str, float]) -> None:
        self._pending.append(metrics)

    def write(self, step: int, extra: dict[str, float]) -> dict[str, float]:
        means = {
            name: statistics.fmean(each[name] for each in self._pending)
            for name in self._pending[0]
        }
        record = {
            "step": step,
            **means,
            **extra,
            "seconds": round(time.monotonic() - self._origin, 2),
        }
        self._pending.clear()
        self._log.append(record)
        with self._events.open("ab") as stream:
            stream.write(_event(record))
        return record


def _event(record: dict[str, float]) -> bytes:
    """TensorBoard's form of a line. Its own writers would keep the steps that a resume drops."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(step=record["step"], wall_time=record["seconds"])
    for name in sorted(record.keys() - {"step", "seconds"}):
        event.summary.value.add(tag=name, simple_value=record[name])
    content = event.SerializeToString()
    parts = struct.pack("<Q", len(content)), content
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
