"""The `fsl-jax` command. It parses flags, calls the library, and prints errors plainly."""

import argparse
import sys
from collections.abc import Sequence

import fsl_jax
from fsl_jax.errors import UserError, require, suggest

_OVERRIDE = "--config."
_RUN_FLAGS = {
    "--config": (
        "NAME_OR_FILE",
        "a shipped experiment, such as quickstart or cdfsl_finetune:cpu, or a file",
    ),
    "--workdir": ("DIR", "for checkpoints and results (default: runs/<experiment>-<hash>)"),
    "--data_dir": ("DIR", "holds one folder for each data set (default: data)"),
    "--cache_dir": ("DIR", "for decoded images and compiled programs (default: ~/.cache/fsl_jax)"),
    "--protocol": ("NAME", "the same as --config.protocol=NAME"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    flags, rest = _parser().parse_known_args(argv)
    try:
        if flags.command == "run":
            _run(flags, _overrides(rest))
        else:
            _compare(flags, rest)
    except (UserError, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes where this one saved.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fsl-jax", description="Learning from few labels in JAX.")
    parser.add_argument("--version", action="version", version=fsl_jax.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "train or resume an experiment, then evaluate it"
    run = commands.add_parser(
        "run",
        help=summary,
        description=f"{summary.capitalize()}.",
        epilog="Change any setting with --config.KEY=VALUE, as in --config.train.steps=500 "
        "--config.eval.shots=1,5. docs/configuration.md lists the keys.",
        allow_abbrev=False,
    )
    for flag, (metavar, meaning) in _RUN_FLAGS.items():
        run.add_argument(flag, metavar=metavar, help=meaning, required=flag == "--config")
    run.set_defaults(data_dir="data")
    summary = "paired differences between runs that were tested on the same episodes"
    compare = commands.add_parser(
        "compare",
        help=summary,
        description=f"{summary.capitalize()}. The first run is the baseline.",
        epilog="Runs that differ only in their seed, or that have the same NAME, are averaged.",
        allow_abbrev=False,
    )
    compare.add_argument(
        "workdirs", nargs="+", metavar="[NAME=]WORKDIR", help="or a folder under its evals/"
    )
    compare.add_argument("--format", default="markdown", help="markdown (default), csv or latex")
    return parser


def _overrides(arguments: list[str]) -> dict[str, str]:
    """Reads `--config.KEY=VALUE`, `--config.KEY VALUE`, and `--config.KEY` alone as true."""
    overrides = {}
    while arguments:
        flag, equals, value = arguments.pop(0).partition("=")
        if not flag.startswith(_OVERRIDE):
            is_setting = "." in flag and flag.startswith("--")
            advice = (
                f"Did you mean '{_OVERRIDE}{flag[2:]}'?"
                if is_setting
                else suggest(flag, _RUN_FLAGS)
            )
            raise UserError(f"Unknown flag '{flag}'. {advice}")
        if not equals:
            value = arguments.pop(0) if arguments and not arguments[0].startswith("--") else "true"
        overrides[flag.removeprefix(_OVERRIDE)] = value
    return overrides


def _run(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    from fsl_jax.config.loading import override

    config = fsl_jax.load_config(flags.config)
    if flags.protocol:
        overrides["protocol"] = flags.protocol
    for key, text in overrides.items():
        override(config, key, text)
    print(fsl_jax.run(config, flags.workdir, data_dir=flags.data_dir, cache_dir=flags.cache_dir))


def _compare(flags: argparse.Namespace, rest: list[str]) -> None:
    for argument in rest:
        require(
            not argument.startswith("--"), f"Unknown flag '{argument}'. There is only --format."
        )
    print(fsl_jax.compare([*flags.workdirs, *rest]).text(flags.format), end="")
