"""Kills `maml_tiered` again and again, and compares the end with an unbroken run's.

It takes minutes, so only `make trials` runs it. The images are Tiny ImageNet's, written in
tieredImageNet's format.
"""

import json
import shutil
import signal
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fsl_jax.data import splits
from tests import toy_data
from tests.launching import finish, launch, wait_for
from tests.offline import ROOT
from tests.test_run import read_metrics

FLAGS = [
    *("--config.train.steps=90", "--config.train.log_every=1", "--config.train.checkpoint_every=3"),
    *("--config.train.validate_every=9", "--config.train.validation_episodes=8"),
    *("--config.eval.episodes=1200", "--config.data.image_size=32"),
]


def write_data(tiny_imagenet, root):
    folders = sorted((tiny_imagenet / "train").iterdir())
    for split, part in zip(
        splits.SPLITS, (folders[:13], folders[13:19], folders[19:]), strict=True
    ):
        images = {
            folder.name: [
                np.array(Image.open(file).convert("RGB").resize((84, 84)))
                for file in sorted(folder.rglob("*.JPEG"))
            ]
            for folder in part
        }
        toy_data.write_tiered(root, split, images)


def test_twenty_kills_change_nothing(real_data, tmp_path):
    write_data(real_data / "tiny_imagenet/tiny-imagenet-200", tmp_path / "tiered_imagenet")
    whole, broken, random = tmp_path / "whole", tmp_path / "broken", np.random.default_rng(0)
    file = Path(shutil.copy(ROOT / "experiments/maml_tiered.py", tmp_path))

    def start(workdir):
        return launch(file, workdir, *FLAGS, f"--data_dir={tmp_path}", devices=2, quick=False)

    def logged():
        log = broken / "metrics.jsonl"
        return log.stat().st_mtime_ns if log.exists() else 0

    def saving():
        return any(broken.glob("checkpoints/*tmp*"))

    def testing(process):
        """Training has ended, and the process holds the workdir."""
        holds = f" {process.pid} " in Path("/proc/locks").read_text()
        return holds and (broken / "weights.msgpack").exists()

    finish(start(whole))
    # Each kill comes a random time after a sign of what the run is doing, and before it can end.
    for kind in ["starting"] * 2 + ["training", "saving"] * 7 + ["testing"] * 4:
        before, running = logged(), start(broken)
        if kind == "testing":
            wait_for(lambda x=running: testing(x[0]), running)
        elif kind != "starting":
            wait_for(lambda x=before: logged() > x, running)
            before = logged()
            wait_for(saving if kind == "saving" else lambda x=before: logged() > x, running)
        time.sleep(random.uniform(0, {"starting": 5, "saving": 0.03, "testing": 4}.get(kind, 0.8)))
        running[0].kill()
        finish(running, -signal.SIGKILL)
        print(kind, sorted(each.name for each in broken.glob("checkpoints/*")), flush=True)
    finish(start(broken))
    for name in ("weights.msgpack", "results.json", "episodes.csv"):
        assert (broken / name).read_bytes() == (whole / name).read_bytes(), name
    assert read_metrics(broken) == read_metrics(whole)
    assert json.loads((broken / "results.json").read_text())["results"][0]["accuracy"] > 0.22
