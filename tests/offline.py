"""Starts Python processes that can reach nothing but the loopback interface."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
_LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41));"
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


@functools.cache
def _isolated():
    for flags in ("-n", "-rn"):
        command = ["unshare", flags, sys.executable, "-c", _LOOPBACK_UP]
        try:
            subprocess.run([*command, "-c", ""], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return command
    return None


def python(*arguments, timeout=600):
    """Runs Python in a network namespace of its own, and fails the test if it fails."""
    if not (command := _isolated()):
        pytest.skip("this system gives no network namespace")
    done = subprocess.run(
        [*command, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


def run_tests(file, *flags, timeout=600):
    """Runs the tests of a file that pytest does not collect by its name."""
    return python("-m", "pytest", "-q", "-p", "no:cacheprovider", file, *flags, timeout=timeout)
