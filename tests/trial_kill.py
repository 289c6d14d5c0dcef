"""Kills `maml_tiered` again and again, and compares the end with an unbroken run's.

It takes minutes, so only `make kill-trial` runs it. The images are Tiny ImageNet's, written in
tieredImageNet's format.
"""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fsl_jax.data import splits
from tests import toy_data
from tests.test_run import read_metrics

FLAGS = [
    "--config=experiments/maml_tiered.py",
    *("--config.train.steps=24", "--config.train.log_every=1", "--config.train.checkpoint_every=4"),
    *("--config.train.validate_every=8", "--config.train.validation_episodes=20"),
    "--config.eval.episodes=60",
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


def test_a_killed_run_ends_as_an_unbroken_one(real_data, tmp_path):
    write_data(real_data / "tiny_imagenet/tiny-imagenet-200", tmp_path / "tiered_imagenet")
    whole, broken = tmp_path / "whole", tmp_path / "broken"

    def launch(workdir):
        command = [
            sys.executable,
            "launch.py",
            *FLAGS,
            f"--data_dir={tmp_path}",
            f"--workdir={workdir}",
        ]
        return subprocess.Popen(command, cwd=Path(__file__).parents[1])

    def logged(step):
        file = broken / "metrics.jsonl"
        return file.exists() and f'"step": {step},' in file.read_text()

    moments = {
        "before any checkpoint": lambda: logged(2),
        "while saving": lambda: any(broken.glob("checkpoints/8*")),
        "between checkpoints": lambda: logged(14),
        "about to validate": lambda: logged(23),
        "while testing": (broken / "weights.msgpack").exists,
    }
    for moment, has_come in moments.items():
        process = launch(broken)
        while not has_come() and process.poll() is None:
            time.sleep(0.002)
        if moment == "between checkpoints":
            assert "tensorflow" in Path(f"/proc/{process.pid}/maps").read_text()
        process.kill()
        assert process.wait() == -signal.SIGKILL, moment
    assert launch(broken).wait() == launch(whole).wait() == 0
    for name in ("weights.msgpack", "results.json", "episodes.csv"):
        assert (broken / name).read_bytes() == (whole / name).read_bytes(), name
    assert read_metrics(broken) == read_metrics(whole)
    assert json.loads((broken / "results.json").read_text())["results"][0]["accuracy"] > 0.22
