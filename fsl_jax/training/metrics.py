"""Logs with one JSON line for each stretch of steps."""

import statistics
import time
from pathlib import Path

from fsl_jax import files


def step_log(path: Path, resumed_at: int) -> files.Log:
    """Drops the lines after step `resumed_at`, because those steps are about to be taken again."""
    return files.Log(path, lambda record: record["step"] <= resumed_at)


class MetricsLog:
    """Averages the metrics of the steps since the last line, and appends them."""

    def __init__(self, path: Path, resumed_at: int) -> None:
        self._log = step_log(path, resumed_at)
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
        return record
