"""Files that appear whole or not at all."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from fsl_jax.errors import UserError, require

StrPath = str | os.PathLike[str]


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fsl_jax"


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a scratch path to fill with a file or a folder, and moves it to `path` on success.

    The caller holds a lock on `path`, so scratch left by a killed process can be cleared.
    """
    scratch = path.with_name(f".{path.name}.partial")
    _remove(scratch)
    try:
        yield scratch
        for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())
        scratch.replace(path)
    finally:
        _remove(scratch)


def locked(folder: Path, holder: str) -> contextlib.AbstractContextManager[object]:
    """Makes and holds a folder that serves one `holder` at a time. A dead one holds nothing."""
    require(not folder.is_file(), f"The workdir {folder} is a file. Name a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"Another {holder} is using {folder}. Wait, or name another --workdir."
        ) from None


def write(path: Path, content: str | bytes) -> None:
    with atomically(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def to_json(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def read_log(path: Path) -> list[dict[str, Any]]:
    """The records of a JSON Lines log, if there is one, less a last line that a kill has torn."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Move it away, and try again.") from None


class Log:
    """A JSON Lines file to append to. Opening it drops a torn line, and what `keeps` refuses."""

    def __init__(self, path: Path, keeps: Callable[[dict[str, Any]], bool] = bool) -> None:
        self._path = path
        self.kept = list(filter(keeps, read_log(path)))
        write(path, _lines(self.kept))

    def append(self, *records: Mapping[str, Any]) -> None:
        with self._path.open("a") as stream:
            stream.write(_lines(records))
            stream.flush()
            os.fsync(stream.fileno())


def _lines(records: Iterable[Mapping[str, Any]]) -> str:
    return "".join(f"{json.dumps(record)}\n" for record in records)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
