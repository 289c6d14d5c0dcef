"""`gs://` paths, on a store in memory that stands in for gcsfs. No socket is opened."""

import json
import shutil
import threading

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import fsl_jax
from fsl_jax import UserError, remote
from tests.test_run import interrupt_at


class Bucket(MemoryFileSystem):
    """Like gcsfs, it lists names without their scheme or a leading slash."""

    protocol = ("gcs", "gs")

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def walk(self, *arguments, max_depth=None, **options):
        for folder, *inner in super().walk(*arguments, **options):
            yield folder.lstrip("/"), *inner

    def info(self, path, **options):
        found = super().info(path, **options)
        return found | {"mtime": found.get("created")}


@pytest.fixture
def store(monkeypatch):
    fsspec.register_implementation("gcs", Bucket, clobber=True)
    monkeypatch.setattr(remote, "_BEAT_SECONDS", 0.2)
    Bucket.store.clear()
    bucket = remote.path("gs://bucket")
    assert isinstance(bucket._backend.fs(bucket), Bucket)  # Before anything could reach a network.
    return bucket


def test_a_run_reads_writes_and_resumes_there(store, config, toy_folder, tmp_path, monkeypatch):
    config.eval.shots, config.resources.devices = (2,), 1
    expected = fsl_jax.run(config, tmp_path)
    for file in toy_folder.glob("*/*"):
        (store / "data/folder" / file.parent.name / file.name).write_bytes(file.read_bytes())
    config.data.path = ""
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(3, patch)
        fsl_jax.run(config, "gs://bucket/run", data_dir="gs://bucket/data")
    assert (store / "run/checkpoints/2").exists()
    # As a kill during an upload leaves it.
    (store / "run/checkpoints/4/_CHECKPOINT_METADATA").write_text("{")
    results = fsl_jax.run(config, "gs://bucket/run", data_dir="gs://bucket/data")
    assert "gs://bucket/run/report.html" in str(results) and results.rows == expected.rows
    assert json.loads((store / "run/results.json").read_text())["results"] == expected.rows
    assert not (store / "run/checkpoints/2/_CHECKPOINT_METADATA").exists()
    assert fsl_jax.compare([f"a={tmp_path}", "b=gs://bucket/run"]).rows[1]["difference"] == 0
    config.backbone.weights, config.train.steps = "gs://bucket/run", 0
    (row,) = fsl_jax.run(config, tmp_path / "again", data_dir="gs://bucket/data").rows
    assert row["loss"] == expected.rows[0]["loss"]


def test_a_copy_follows_its_source(store, tmp_path):
    for name in "ab":
        (store / "set" / name).write_text("old")
    remote.local(store / "set", tmp_path)
    (store / "set/a").write_text("newer")
    (store / "set/b").unlink()
    copy = remote.local(store / "set", tmp_path)
    assert {file.name: file.read_text() for file in copy.iterdir()} == {"a": "newer"}
    with pytest.raises(UserError, match="nothing at gs://bucket/other"):
        remote.local("gs://bucket/other", tmp_path)


def test_what_cannot_be_uploaded_is_kept(store, monkeypatch):
    monkeypatch.setattr(remote._Mirror, "_upload", lambda *_: 1 / 0)
    with pytest.raises(UserError, match="are kept in"), remote.mirrored(store / "run") as folder:
        (folder / "results").write_text("a week's work")
    assert (folder / "results").read_text() == "a week's work"
    shutil.rmtree(folder)


def test_a_live_run_holds_its_workdir_and_a_dead_one_does_not(store):
    with remote.mirrored(store / "run") as folder:
        (folder / "kept").write_text("so far")
        with pytest.raises(UserError, match="Another run is using"), remote.mirrored(store / "run"):
            pass
        while not (store / "run/kept").exists():  # It is uploaded while the run goes on.
            threading.Event().wait(0.05)
    (store / "run/.lease").write_text("a dead run's")
    with remote.mirrored(store / "run") as folder:
        assert (folder / "kept").read_text() == "so far"
