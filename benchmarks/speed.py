"""Prints our times beside the peers', as Markdown. Run it through `make benchmark`.

Each timing is a process of its own. Ours and the peer's alternate, and the fastest round counts.
"""

import argparse
import functools
import itertools
import json
import os
import platform
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from benchmarks.cases import EMBEDDING_CASES, HEAD_CASES, STEP_CASES, TUNING_CASES
from benchmarks.our_heads import write_episodes
from benchmarks.processes import ALLOCATORS, call, print_row
from benchmarks.speed_commands import time_commands
from benchmarks.speed_mnist import compare_active, compare_online
from fsl_jax.data.splits import official_classes


def compare_steps(peer: str, cases: list[str], rounds: int) -> None:
    columns = "Ours (ms)", "Compile (s)", "Peak (GB)", "Share of product rate", "PyTorch (ms)"
    print_row("Training step", *columns, "Ratio", "Its best setting")
    print_row(*["---"] * 8)
    for case in cases:

        def time_peer(*setting: str, case: str = case) -> dict[str, float]:
            arguments = "-m", "benchmarks.peer_steps", case, *setting
            output = call(peer, *arguments, environment=ALLOCATORS["tuned malloc"]).output
            return {name: times["steady"] for name, times in json.loads(output).items()}

        survey = time_peer()
        setting = min(survey, key=survey.__getitem__)
        runs, theirs = [], [survey[setting]]
        for number in range(rounds):
            theirs += [time_peer(setting)[setting]] if number else []
            runs.append(call(sys.executable, "-m", "benchmarks.our_steps", case))
        ours = min((json.loads(run.output) for run in runs), key=lambda each: each["steady"])
        steady, best = ours["steady"], min(theirs)
        cells = f"{1e3 * steady:.0f}", f"{ours['first'] - steady:.1f}", f"{runs[0].peak_gb:.1f}"
        ratio = f"{1e3 * best:.0f}", f"**{best / steady:.2f}×**"
        print_row(case, *cells, f"{ours['share']:.0%}", *ratio, setting)


def compare_tuning(peer: str, cases: list[str], rounds: int) -> None:
    print_row(
        "A step", "Ours (ms)", "Our compile (s)", "PyTorch's best (ms)", "Ratio", "Its best setting"
    )
    print_row(*["---"] * 6)
    settings = list(itertools.product(("NCHW", "channels_last"), (1, os.cpu_count() or 1)))
    for case in cases:
        _compare_shared(peer, "tuning", case, settings, rounds, "{}, {} processes")


def compare_embedding(peer: str, cases: list[str], rounds: int) -> None:
    print_row(
        "An image", "Ours (ms)", "Our compile (s)", "Peer's best (ms)", "Ratio", "Its setting"
    )
    print_row(*["---"] * 6)
    settings = [(8, 1), (2, os.cpu_count() or 1), (64, 1)][: 2 + bool(shutil.which("nvidia-smi"))]
    for case in cases:
        _compare_shared(peer, "embedding", case, settings, rounds, "batches of {}, {} processes")


def _compare_shared(
    peer: str, kind: str, case: str, settings: list[tuple], rounds: int, description: str
) -> None:
    """A setting ends with the number of the peer's processes that share the cores."""

    def time_peer(*setting: object) -> float:
        def one(_: int) -> float:
            arguments = "-m", f"benchmarks.peer_{kind}", case, *setting
            return float(call(peer, *arguments, environment=ALLOCATORS["tuned malloc"])[1])

        with ThreadPoolExecutor(setting[-1]) as pool:
            return 1 / sum(1 / seconds for seconds in pool.map(one, range(setting[-1])))

    survey = {setting: time_peer(*setting) for setting in settings}
    setting = min(survey, key=survey.__getitem__)
    ours, theirs = [], [survey[setting]]
    for number in range(rounds):
        theirs += [time_peer(*setting)] if number else []
        ours.append(json.loads(call(sys.executable, "-m", f"benchmarks.our_{kind}", case)[1]))
    steady, compiling = (min(each[key] for each in ours) for key in ("steady", "compile"))
    cells = f"{1e3 * steady:.1f}", f"{compiling:.1f}", f"{1e3 * min(theirs):.1f}"
    print_row(case, *cells, f"**{min(theirs) / steady:.2f}×**", description.format(*setting))


def compare_heads(peer: str, cases: list[str], rounds: int) -> None:
    print_row("Cached features", "Shots", "Ours (ms)", "Our compile (s)", "EasyFSL (ms)", "Ratio")
    print_row(*["---"] * 6)
    with tempfile.TemporaryDirectory() as scratch:
        for case, shots in itertools.product(cases, (1, 5)):
            write_episodes(file := Path(scratch, "episodes.npz"), shots, episodes=1000)
            ours, theirs = [], []
            for _ in range(rounds):
                ours.append(
                    json.loads(call(sys.executable, "-m", "benchmarks.our_heads", case, file)[1])
                )
                arguments = "-m", "benchmarks.peer_heads", "time", case, file
                theirs.append(
                    float(call(peer, *arguments, environment=ALLOCATORS["tuned malloc"])[1])
                )
            steady, first = (min(each[key] for each in ours) for key in ("steady", "first"))
            best = 1000 * min(theirs)  # Ours are seconds for 1,000 episodes, so ms for one.
            cells = f"{steady:.3f}", f"{first - steady:.1f}", f"{best:.3f}"
            print_row(case, shots, *cells, f"**{best / steady:.1f}×**")


def compare_commands(peer: str, data_dir: Path, episodes: int, rounds: int) -> None:
    folders = [
        list(map(str, (data_dir / "cifar_fs").glob(f"**/{name}")))
        for name in official_classes("cifar_fs", "test")
    ]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "classes.json").write_text(json.dumps(folders))

        def time_peer(allocator: str, workers: int, layout: str) -> float:
            arguments = scratch / "classes.json", episodes, workers, layout
            return call(
                peer,
                "-m",
                "benchmarks.peer_episodes",
                *arguments,
                environment=ALLOCATORS[allocator],
            )[0]

        def time_ours(cache: int) -> float:
            flags = (
                f"--data_dir={data_dir}",
                f"--cache_dir={scratch}/{cache}",
                f"--workdir={scratch}/run",
            )
            overrides = (
                "--config.train.steps=0",
                "--config.eval.shots=5",
                f"--config.eval.episodes={episodes}",
            )
            return call(
                sys.executable, "launch.py", "--config=protonet_cifar_fs", *flags, *overrides
            )[0]

        cold, warm = zip(*[(time_ours(i), time_ours(i)) for i in range(rounds)], strict=True)
        settings = [
            ("tuned malloc", workers, "channels_last") for workers in (0, 1, os.cpu_count() or 2)
        ]
        settings += [
            ("tuned malloc", 0, "contiguous_format"),
            ("default malloc", 0, "channels_last"),
        ]
        survey = {setting: time_peer(*setting) for setting in settings}
        setting = min(survey, key=survey.__getitem__)
        best = min(survey[setting], *(time_peer(*setting) for _ in range(rounds)))

    print_row(
        f"{episodes:,} test episodes, whole command",
        "Ours (s)",
        "EasyFSL's best (s)",
        "Ratio",
        "Its best setting",
    )
    print_row(*["---"] * 5)
    for label, times in (("Cache filled", warm), ("First run: decodes and compiles", cold)):
        description = "{}, {} workers, {}".format(*setting)
        print_row(
            label, f"{min(times):.1f}", f"{best:.1f}", f"**{best / min(times):.1f}×**", description
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="the Python of the peers' environment")
    parser.add_argument("--data_dir", type=Path, default="data", help="holds cifar_fs/ and mnist/")
    parser.add_argument("--only", default="", help="the rows whose name contains this")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    _, torch, _ = call(flags.peer, "-c", "import torch; print(torch.__version__, end='')")
    machine = f"{os.cpu_count()} {platform.machine()} cores"
    print(f"{machine}, JAX {metadata.version('jax')}, PyTorch {torch}\n")
    for table, compare in (
        (STEP_CASES, compare_steps),
        (TUNING_CASES, compare_tuning),
        (EMBEDDING_CASES, compare_embedding),
        (HEAD_CASES, compare_heads),
    ):
        if cases := [case for case in table if flags.only in case]:
            compare(flags.peer, cases, flags.rounds)
            print()
    peer, data_dir, rounds = flags.peer, flags.data_dir.absolute(), flags.rounds
    for name, dataset, compare_on_data in (
        (
            "test episodes, whole command",
            "cifar_fs",
            functools.partial(compare_commands, episodes=flags.episodes),
        ),
        ("Whole commands", "cifar_fs", lambda _, folder, rounds: time_commands(folder)),
        ("Online learning", "mnist", compare_online),
        ("Active learning", "mnist", compare_active),
    ):
        if flags.only in name and (data_dir / dataset).is_dir():
            compare_on_data(peer, data_dir, rounds=rounds)
            print()
        elif flags.only in name:
            print(f"Not timed: {name}. There is no {data_dir / dataset}; set DATA_DIR.")


if __name__ == "__main__":
    main()
