"""Runs each timing as a process of its own, and prints Markdown rows."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

# fsl_jax tells glibc to keep freed memory, so the peers get that too, and huge pages besides.
ALLOCATORS = {
    "tuned malloc": {
        "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:"
        "glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1"
    },
    "default malloc": {},
}


class Finished(NamedTuple):
    seconds: float
    output: str
    peak_gb: float


def call(python: str, *arguments: object, environment: dict[str, str] | None = None) -> Finished:
    start, command = time.perf_counter(), [python, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        variables = os.environ | (environment or {})
        process = subprocess.Popen(command, env=variables, stdout=output, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
        return Finished(time.perf_counter() - start, output.read(), usage.ru_maxrss * 1024 / 1e9)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
