"""Our own commands as users feel them, from a tenth of their usual size to ten times it."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import call, print_row

_FROM_PYTHON = """
import sys, time, fsl_jax
from fsl_jax.reports import html
def timed(*arguments, render=html.render):
    start, page = time.perf_counter(), render(*arguments)
    print(f"its report takes {time.perf_counter() - start:.2f} s", end="")
    return page
html.render = timed
config = fsl_jax.load_config("protonet_cifar_fs")
config.train.steps, config.eval.shots = 0, (5,)
fsl_jax.run(config, sys.argv[1], data_dir=sys.argv[2], cache_dir=sys.argv[3])
"""


def time_commands(data_dir: Path) -> None:
    print_row("Command", "Seconds", "Peak (GB)", "Programs compiled", "")
    print_row(*["---"] * 5)
    with tempfile.TemporaryDirectory() as name:
        scratch, cache = Path(name), Path(name, "cache")

        def row(label: str, *arguments: object, shows: bool = False) -> None:
            before = len(list(cache.glob("compiled-*/*-cache")))
            done = call(sys.executable, *arguments)
            new = len(list(cache.glob("compiled-*/*-cache"))) - before
            print_row(label, f"{done.seconds:.1f}", f"{done.peak_gb:.1f}", new, done.output * shows)

        def run(label: str, experiment: str, *settings: str, by: tuple = ("launch.py",)) -> None:
            places = (
                f"--workdir={scratch / label}",
                f"--data_dir={data_dir}",
                f"--cache_dir={cache}",
            )
            row(label, *by, f"--config={experiment}", *places, *(f"--config.{x}" for x in settings))

        command = "-m", "fsl_jax"
        row("`fsl-jax --help`", *command, "--help")
        for label in ("Quickstart", "Quickstart again, in a new workdir"):
            run(label, "quickstart")
        flags = f"--data_dir={data_dir}", f"--cache_dir={cache}"
        row("`prepare cifar_fs`: 60,000 files", *command, "prepare", "cifar_fs", *flags)
        test = "protonet_cifar_fs", "train.steps=0", "eval.shots=5"
        for count in (100, 1000, 10_000):
            run(f"{count:,} test episodes", *test, f"eval.episodes={count}")
        run("1,000 again, by the launcher", *test)
        run("1,000 again, by the command", *test, by=(*command, "run"))
        arguments = "-c", _FROM_PYTHON, scratch / "python", data_dir, cache
        row("1,000 again, from Python", *arguments, shows=True)
        odd = "eval.ways=20", "eval.shots=50", "data.image_size=45"
        run("1,000 of 20 ways and 50 shots, 45 px", *test, *odd)

        pictures = sorted((data_dir / "cifar_fs").glob("*/*/*"))
        for folder, files in (("a", pictures[:5]), ("b", pictures[-5:])):
            _link(files, scratch / "support" / folder)
        run(
            "20 training steps",
            "protonet_cifar_fs",
            "train.steps=20",
            "train.validation_episodes=0",
        )
        for count in (5000, 50_000):
            _link(pictures[:count], folder := scratch / str(count))
            flags = f"--weights={scratch / '20 training steps'}", f"--cache_dir={cache}"
            given = f"--support={scratch}/support", f"--query={folder}", f"--output={folder}.csv"
            row(f"`predict`, {count:,} pictures, Conv-4", *command, "predict", *given, *flags)
            given = f"--pool={folder}", "--count=50", f"--output={folder}-next.csv"
            row(f"`suggest`, pool of {count:,}, Conv-4", *command, "suggest", *given, *flags)


def _link(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for number, file in enumerate(files):
        os.symlink(file, folder / f"{number}{file.suffix}")
