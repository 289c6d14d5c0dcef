"""Active and online learning on MNIST, beside scikit-activeml, Vowpal Wabbit and river."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.processes import ALLOCATORS, call, print_row
from fsl_jax.data.idx import read_split
from fsl_jax.data.sampling import shuffled
from fsl_jax.sequential.catalog import ONLINE_LEARNERS
from fsl_jax.sequential.features import principal_components

_TUNED = ALLOCATORS["tuned malloc"]


def compare_online(peer: str, data_dir: Path, rounds: int) -> None:
    images, labels = read_split(data_dir / "mnist", "train")
    (features,) = principal_components(images.reshape(len(images), -1) / np.float32(255), 50)
    rows = shuffled(len(labels), 0, "benchmark")[:10_050]
    print_row(
        "10,000 samples, PCA-50",
        "Mistakes",
        "Seconds",
        "Compile (s)",
        "Vowpal Wabbit's time over it",
    )
    print_row(*["---"] * 5)
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(file := Path(scratch, "stream.npz"), features=features[rows], labels=labels[rows])
        theirs = peer, "-m", "benchmarks.peer_sequential"
        ours = sys.executable, "-m", "benchmarks.our_sequential"
        commands = {"Vowpal Wabbit": theirs, "river": theirs} | dict.fromkeys(ONLINE_LEARNERS, ours)
        times = [
            {
                name: json.loads(call(*each, name, file, environment=_TUNED).output)
                for name, each in commands.items()
            }
            for _ in range(rounds)
        ]
    best = {
        name: min((each[name] for each in times), key=lambda x: x["steady"]) for name in commands
    }
    for name, each in best.items():
        compiling = f"{each['first'] - each['steady']:.1f}" * (name in ONLINE_LEARNERS)
        ratio = f"{best['Vowpal Wabbit']['steady'] / each['steady']:.2f}×"
        print_row(name, each["mistakes"], f"{each['steady']:.3f}", compiling, ratio)


def compare_active(peer: str, data_dir: Path, rounds: int) -> None:
    """Ours is the whole command, with one judge at one budget. The peer only chooses."""
    images, labels = read_split(data_dir / "mnist", "train")
    print_row(
        "50 to 5,000 labels",
        "Seconds",
        "First run (s)",
        "Peak memory (GB)",
        "scikit-activeml's time over it",
    )
    print_row(*["---"] * 5)
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(file := Path(scratch, "pool.npz"), features=images, labels=labels)
        arguments = "-m", "benchmarks.peer_sequential", "scikit-activeml", file
        # Idle BLAS threads can slow scikit-learn several times.
        settings = [_TUNED, *[_TUNED | {"OPENBLAS_NUM_THREADS": "1"}] * rounds]
        theirs = min(call(peer, *arguments, environment=each) for each in settings)
        print_row(
            "scikit-activeml, margin", f"{theirs.seconds:.1f}", "", f"{theirs.peak_gb:.1f}", ""
        )
        for strategy in ("margin", "diverse_margin", "judges"):
            flags = (
                f"--data_dir={data_dir}",
                f"--cache_dir={scratch}/{strategy}",
                f"--config.strategy.name={strategy}",
            )
            flags += (
                "--config.eval.runs=1",
                "--config.eval.judges=logistic",
                "--config.eval.budgets=5000",
            )
            first, *later = (
                call(
                    sys.executable,
                    "launch.py",
                    "--config=active_mnist",
                    f"--workdir={scratch}/{strategy}{i}",
                    *flags,
                )
                for i in range(rounds + 1)
            )
            cells = f"{min(later).seconds:.1f}", f"{first.seconds:.1f}", f"{first.peak_gb:.1f}"
            print_row(strategy, *cells, f"**{theirs.seconds / min(later).seconds:.2f}×**")
