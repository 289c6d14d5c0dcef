"""Folders in Google Cloud Storage, `gs://`. All other code sees a local copy."""

import contextlib
import hashlib
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock

from fsl_jax import files
from fsl_jax.errors import UserError, require
from fsl_jax.files import StrPath

_SCHEME, _LEASE, _MANIFEST = "gs://", ".lease", ".manifest.json"
_BEAT_SECONDS, _MISSED_BEATS, _MOST_FAILURES, _THREADS = 10.0, 3, 30, 16


def is_remote(place: StrPath) -> bool:
    return str(place).startswith(_SCHEME)


def path(place: StrPath) -> Any:
    """A `pathlib.Path`, or for a URL its like from etils."""
    if not is_remote(place):
        return Path(place).expanduser()
    os.environ.setdefault("EPATH_USE_TF", "0")  # TensorFlow no longer brings these file systems.
    import fsspec
    from etils import epath

    epath.gpath._is_tf_installed.cache_clear()  # Orbax may have made it decide already.
    # A remembered listing would hide another run's lease.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return epath.Path(str(place))


def local(place: StrPath, cache_dir: Path | None = None) -> Path:
    """The place itself or, of a remote one, a copy in the cache that is brought up to date."""
    if not is_remote(place):
        return path(place)
    source, key = path(place), hashlib.sha256(str(place).encode()).hexdigest()[:16]
    home = (cache_dir or files.default_cache_dir()) / "remote" / key
    home.mkdir(parents=True, exist_ok=True)
    with _reported(place), filelock.FileLock(home / ".lock"), ThreadPoolExecutor(_THREADS) as pool:
        names = [f"{source.name}/{name}" for name in _listing(source)]
        names = names or [source.name] * (source.exists() and not source.is_dir())
        require(names, f"There is nothing at {place}. Check the name, and your access to it.")

        def refresh(name: str) -> None:
            status, copy = (source.parent / name).stat(), home / name
            held = copy.stat() if copy.exists() else None
            if not held or (held.st_size, held.st_mtime) != (status.length, status.mtime):
                _download(source.parent / name, copy)
                os.utime(copy, (status.mtime, status.mtime))

        list(pool.map(refresh, names))
        for name in _stamps(home).keys() - names:
            (home / name).unlink()
    return home / source.name


@contextlib.contextmanager
def mirrored(place: StrPath) -> Iterator[Path]:
    """Holds a remote workdir, and yields a local copy whose changes follow it every few seconds.

    If they cannot, the run is stopped as by SIGTERM, and the copy is kept.
    """
    folder, done = Path(tempfile.mkdtemp(prefix="fsl_jax-")), threading.Event()
    with _reported(place):
        mirror = _Mirror(path(place), folder)

    def repeat(action: Callable[[], None]) -> None:
        failures = 0
        while failures < _MOST_FAILURES and not done.wait(_BEAT_SECONDS):
            try:
                action()
                failures = 0
            except Exception as error:
                failures += _MOST_FAILURES if isinstance(error, UserError) else 1
                if failures == 2:  # One may only mean that a checkpoint was replaced meanwhile.
                    print(f"warning: cannot write to {place} ({error}).", file=sys.stderr)
        if not done.is_set() and stopping.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGTERM)

    stopping = threading.Lock()
    threads = [threading.Thread(target=repeat, args=[x]) for x in (mirror.beat, mirror.push)]
    try:
        for thread in threads:
            thread.start()
        with _reported(place):
            mirror.pull()
        yield folder
    finally:
        stopping.acquire(blocking=False)
        try:
            with contextlib.suppress(Exception):  # The second try reports.
                mirror.push()
            mirror.push()
        except Exception as error:
            raise UserError(
                f"Cannot write to {place} ({error}). The run's files are kept in {folder}, which "
                "serves as a --workdir."
            ) from None
        finally:
            done.set()
            for thread in threads:
                thread.join()
        shutil.rmtree(folder)
        with _reported(place):
            mirror.release()


class _Mirror:
    """A store has no locks and no renames. So a lease that its holder keeps rewriting is the lock,
    and a manifest that is written last says which files are whole.
    """

    def __init__(self, store: Any, folder: Path) -> None:
        self._store, self._folder, self._name = store, folder, uuid.uuid4().hex
        self._pushed: dict[str, tuple[int, int]] | None = None
        self._pushing = threading.Lock()
        held = self._lease()
        for _ in range(10 * _MISSED_BEATS * bool(held)):
            time.sleep(_BEAT_SECONDS / 10)
            self._require_free(self._lease() in (held, ""))
        store.mkdir(parents=True, exist_ok=True)
        (store / _LEASE).write_text(self._name)
        time.sleep(_BEAT_SECONDS / 10)  # Of two that start together, the later write wins.
        self.beat()

    def beat(self) -> None:
        self._require_free(self._lease().startswith(self._name))
        (self._store / _LEASE).write_text(f"{self._name} {time.time()}")

    def release(self) -> None:
        (self._store / _LEASE).unlink()

    def pull(self) -> None:
        names = _listing(self._store)
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(lambda name: _download(self._store / name, self._folder / name), names))
        self._pushed = _stamps(self._folder)

    def push(self) -> None:
        with self._pushing, ThreadPoolExecutor(_THREADS) as pool:
            if self._pushed is None or (stamps := _stamps(self._folder)) == self._pushed:
                return
            self._require_free(self._lease().startswith(self._name))
            if not (self._store / _MANIFEST).exists():
                (self._store / _MANIFEST).write_text(json.dumps(list(self._pushed)))
            list(pool.map(self._upload, [x for x in stamps if stamps[x] != self._pushed.get(x)]))
            (self._store / _MANIFEST).write_text(json.dumps(list(stamps)))
            for name in self._pushed.keys() - stamps.keys():
                (self._store / name).unlink(missing_ok=True)
            self._pushed = stamps

    def _upload(self, name: str) -> None:
        (self._store / name).parent.mkdir(parents=True, exist_ok=True)
        (self._store / name).write_bytes((self._folder / name).read_bytes())

    def _lease(self) -> str:
        return (self._store / _LEASE).read_text() if (self._store / _LEASE).exists() else ""

    def _require_free(self, is_free: bool) -> None:
        require(is_free, f"Another run is using {self._store}. Wait, or name another --workdir.")


def _listing(store: Any) -> list[str]:
    """Its files. Of a workdir, only those that are whole."""
    walked, start = store.walk() if store.is_dir() else (), len(str(store).removeprefix(_SCHEME))
    paths = (f"{folder}/{name}" for folder, _, names in walked for name in names)
    names = (each.removeprefix(_SCHEME)[start + 1 :] for each in paths)
    found = sorted(name for name in names if _is_kept(name))
    if not (store / _MANIFEST).exists():
        return found
    whole = set(json.loads((store / _MANIFEST).read_text()))
    return [x for x in found if x in whole or not {"checkpoints", "evals"} & set(x.split("/"))]


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    found = {x.relative_to(folder).as_posix(): x for x in folder.rglob("*") if x.is_file()}
    statuses = {name: file.stat() for name, file in found.items() if _is_kept(name)}
    return {name: (status.st_size, status.st_mtime_ns) for name, status in statuses.items()}


def _is_kept(name: str) -> bool:
    """Not locks, files under way, or a name that would lead out of the folder."""
    return not any(not x or x.startswith(".") or ".orbax-" in x for x in name.split("/"))


def _download(source: Any, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    with files.atomically(copy) as scratch, source.open("rb") as old, scratch.open("wb") as new:
        while block := old.read(2**24):
            new.write(block)


@contextlib.contextmanager
def _reported(place: StrPath) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The client raises those of its HTTP and credential libraries too.
        raise UserError(
            f"Cannot use {place} ({type(error).__name__}: {error}). Check the name and your access "
            "to it, and that the extra `gcs` is installed."
        ) from None
