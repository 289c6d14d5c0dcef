"""Logs with one JSON line for each stretch of steps."""

import json
import os
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fsl_jax import files


class StepLog:
    """Drops the lines after step `resumed_at`, because those steps are about to be taken again."""

    def __init__(self, path: Path, resumed_at: int) -> None:
        self._path = path
        self.kept = [each for each in files.read_log(path) if each["step"] <= resumed_at]
        files.write(path, "".join(f"{json.dumps(record)}\n" for record in self.kept))

    def append(self, record: Mapping[str, Any]) -> None:
        with self._path.open("a") as stream:
            print(json.dumps(record), file=stream, flush=True)
            os.fsync(stream.fileno())


class MetricsLog:
    """Averages the metrics of the steps since the last line, and appends them."""

    def __init__(self, path: Path, resumed_at: int) -> None:
        self._log = StepLog(path, resumed_at)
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
