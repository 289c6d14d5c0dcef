"""The `fsl-jax` command. It parses flags, calls the library, and prints errors plainly."""

import argparse
import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import fsl_jax
from fsl_jax.errors import Terminated, UserError, require, suggest

_OVERRIDE = "--config."

Flags = dict[str, Any]


class Command(NamedTuple):
    """`flags` has `add_argument`'s options. `call` gets those that were given, and the rest."""

    summary: str
    flags: dict[str, dict[str, Any]]
    call: Callable[[Flags, list[str]], object]
    epilog: str = ""


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    parsed, rest = _parser().parse_known_args(argv)
    flags = vars(parsed)
    command = _COMMANDS[flags.pop("command")]
    try:
        for flag in (argument.partition("=")[0] for argument in rest):
            if flag.startswith("--") and not (flag.startswith(_OVERRIDE) and "config" in flags):
                is_setting = "." in flag and "config" in flags
                advice = f"Did you mean '{_OVERRIDE}{flag[2:]}'?" * is_setting
                raise UserError(f"Unknown flag '{flag}'. {advice or suggest(flag, command.flags)}")
        result = command.call(flags, rest)
        if not _has_other_hosts() or sys.modules["jax"].process_index() == 0:
            print(str(result).rstrip("\n"))
    except (UserError, OSError, MemoryError) as error:
        return _stop(f"error: {error}", 1)
    except KeyboardInterrupt:
        return _stop("Interrupted. The same command resumes where this one saved.", 130)
    except Terminated as stop:
        return _stop("Stopped by SIGTERM. The same command resumes.", 143, stop.together)
    except Exception:
        if not _has_other_hosts():
            raise
        return _stop(
            f"{traceback.format_exc()}If another host has stopped, start all of them again.", 1
        )
    return 0


def _stop(message: str, status: int, together: bool = False) -> int:
    print(message, file=sys.stderr, flush=True)
    if _has_other_hosts() and not together:
        os._exit(status)  # An orderly exit would wait for hosts that are waiting for this one.
    return status


def _has_other_hosts() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fsl-jax", description="Learning from few labels in JAX.")
    parser.add_argument("--version", action="version", version=fsl_jax.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (summary, flags, _, epilog) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,  # The defaults are the library's.
        )
        for flag, options in flags.items():
            command.add_argument(flag, **options)
    return parser


def _overrides(arguments: list[str]) -> dict[str, str]:
    """Reads `--config.KEY=VALUE`, `--config.KEY VALUE`, and `--config.KEY` alone as true."""
    overrides = {}
    while arguments:
        flag, equals, value = arguments.pop(0).partition("=")
        require(
            flag.startswith(_OVERRIDE), f"Unknown flag '{flag}'. Quote a value that has spaces."
        )
        if not equals:
            value = arguments.pop(0) if arguments and not arguments[0].startswith("--") else "true"
        overrides[flag.removeprefix(_OVERRIDE)] = value
    return overrides


def _config(flags: Flags, rest: list[str]) -> tuple[Any, dict[str, str]]:
    """The experiment, and the overrides that it has had. Takes their flags out of `flags`."""
    from fsl_jax.config.loading import override

    overrides = _overrides(rest) | (
        {"protocol": flags.pop("protocol")} if "protocol" in flags else {}
    )
    config = fsl_jax.load_config(flags.pop("config"))
    for key, text in overrides.items():
        override(config, key, text)
    return config, overrides


def _run(flags: Flags, rest: list[str]) -> object:
    return fsl_jax.run(_config(flags, rest)[0], **flags)


def _sweep(flags: Flags, rest: list[str]) -> object:
    grid = {}
    for given in flags.pop("vary"):
        key, _, values = given.removeprefix("config.").partition("=")
        require(values and key not in grid, f"Give each key once, as --vary {key}=A,B.")
        grid[key] = re.split(r",(?![^([]*[)\]])", values)  # Brackets hold a value that is a list.
    config, fixed = _config(flags, rest)
    return fsl_jax.sweep(config, grid, fixed=fixed, **flags)


def _compare(flags: Flags, rest: list[str]) -> object:
    return fsl_jax.compare([*flags["workdirs"], *rest]).text(flags.get("format", "markdown"))


def _public(name: str) -> Callable[[Flags, list[str]], object]:
    """A command whose flags are the arguments of a public function."""

    def call(flags: Flags, rest: list[str]) -> object:
        require(not rest, f"Unknown argument '{' '.join(rest)}'. Quote a path that has spaces.")
        return getattr(fsl_jax, name)(**flags)

    return call


def _flag(metavar: str, meaning: str, **options: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": meaning, **options}


_CACHE = {
    "--cache_dir": _flag("DIR", "for images, features and programs (default: ~/.cache/fsl_jax)")
}
_DATA = {"--data_dir": _flag("DIR", "holds one folder for each data set (default: data)"), **_CACHE}
_EXPERIMENT = {
    "--config": _flag(
        "NAME_OR_FILE",
        "a shipped experiment, such as quickstart or cdfsl_finetune:cpu, or a file",
        required=True,
    ),
    "--protocol": _flag("NAME", "the same as --config.protocol=NAME"),
    **_DATA,
}
_PICTURES = {
    "--output": _flag("FILE.csv", "a contact sheet, FILE.html, is written too", required=True),
    "--weights": _flag("W", "a hub name, a folder or a workdir (default: facebook/dinov2-small)"),
    "--backbone": _flag("FILE.py:FACTORY", "if that workdir has a backbone of your own"),
    **_CACHE,
}
_COMMANDS = {
    "run": Command(
        "train or resume an experiment, then evaluate it",
        _EXPERIMENT
        | {"--workdir": _flag("DIR", "for checkpoints and results (default: runs/<name>-<hash>)")},
        _run,
        "Change any setting with --config.KEY=VALUE, as in --config.train.steps=500 "
        "--config.eval.shots=1,5. docs/configuration.md lists the keys.",
    ),
    "sweep": Command(
        "run a grid of settings, and make one table and plot of the results",
        {
            **_EXPERIMENT,
            "--vary": _flag("KEY=A,B", "a setting's values", action="append", required=True),
            "--workdir": _flag("DIR", "for all the runs (default: runs/sweep-<name>)"),
        },
        _sweep,
        "For example: --vary learner.name=protonet,r2d2 --vary seed=0,1,2. --config.KEY=VALUE "
        "holds for every run.",
    ),
    "prepare": Command(
        "download a data set if that can be done, decode it, and say what is missing",
        {
            "name": _flag("NAME", "such as cifar_fs, mnist, folder or tfds:NAME"),
            "--path": _flag("DIR", "its own place (default: DATA_DIR/NAME)"),
            **_DATA,
            "--image_size": _flag("N", "in pixels (default: the benchmark's)", type=int),
        },
        _public("prepare"),
    ),
    "compare": Command(
        "paired differences between runs that were tested on the same episodes",
        {
            "workdirs": _flag("[NAME=]WORKDIR", "or a folder under its evals/", nargs="+"),
            "--format": _flag("NAME", "markdown (default), csv or latex"),
        },
        _compare,
        "The first run is the baseline. Runs that differ only in their seed, or that have the same "
        "NAME, are averaged.",
    ),
    "predict": Command(
        "label pictures, given a few examples of each class",
        {
            "--support": _flag("DIR", "holds a folder of examples for each class", required=True),
            "--query": _flag("DIR", "holds the pictures to label", required=True),
            **_PICTURES,
            "--transductive": {"action": "store_true", "help": "let the queries inform each other"},
        },
        _public("predict"),
    ),
    "suggest": Command(
        "choose which pictures to label next",
        {
            "--pool": _flag("DIR", "holds the pictures to choose from", required=True),
            "--count": _flag("N", "how many to choose", type=int, required=True),
            "--support": _flag("DIR", "class folders of what is labelled already"),
            **_PICTURES,
            "--strategy": _flag("NAME", "auto (default), or a strategy of active learning"),
            "--seed": _flag("N", "of its random choices (default: 0)", type=int),
        },
        _public("suggest"),
    ),
}
