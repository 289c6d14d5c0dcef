"""`metrics.jsonl`: one line for each stretch of steps."""

import json
import os
import statistics
import time
from pathlib import Path

from fsl_jax import files


class MetricsLog:
    """Averages the metrics of the steps since the last line, and appends them.

    Lines after step `resumed_at` are dropped, because those steps are about to be taken again.
    """

    def __init__(self, path: Path, resumed_at: int) -> None:
        self._path = path
        self._pending: list[dict[str, float]] = []
        # What follows the last newline is a line that a kill has torn.
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        kept = [line for line in lines if json.loads(line)["step"] <= resumed_at]
        files.write(path, "".join(f"{line}\n" for line in kept))
        self._origin = time.monotonic() - (json.loads(kept[-1])["seconds"] if kept else 0)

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
        with self._path.open("a") as stream:
            print(json.dumps(record), file=stream, flush=True)
            os.fsync(stream.fileno())
        return record
