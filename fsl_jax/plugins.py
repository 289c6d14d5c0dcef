"""Finds a factory by a shipped name or in a user's file, and lists its options."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fsl_jax.errors import UserError, look_up, require


def find_factory(
    kind: str, name: str, shipped: Mapping[str, Callable[..., Any]]
) -> Callable[..., Any]:
    """`name` is a key of `shipped`, or `file.py:factory`."""
    file, _, function = name.rpartition(":")
    require(not name.endswith(".py"), f"Name the {kind}'s factory too, as in {name}:factory.")
    return load_function(Path(file), function) if file else look_up(kind, name, shipped)


def options_of(factory: Callable[..., Any]) -> dict[str, Any]:
    """The factory's parameters that have defaults, less those that every backbone has."""
    parameters = inspect.signature(factory).parameters.values()
    return {
        each.name: each.default
        for each in parameters
        if each.default is not each.empty and each.name not in {"name", "parent", "bfloat16"}
    }


def option_sections(factories: Mapping[str, Callable[..., Any]]) -> dict[str, Any]:
    """A section for each shipped factory, so that changing `name` leaves no option dangling."""
    return {"options": {}, **{name: options_of(factory) for name, factory in factories.items()}}


def load_function(file: Path, name: str) -> Callable[..., Any]:
    """Runs a Python file that the user has named, and returns one of its functions or classes."""
    spec = importlib.util.spec_from_file_location(f"_fsl_jax_file_{file.stem}", file)
    if not (file.is_file() and spec and spec.loader):
        raise UserError(f"There is no Python file {file}. Paths are relative to {Path.cwd()}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode can miss an edit made within the same second.
    call_explained(file, lambda: exec(compile(file.read_bytes(), file, "exec"), vars(module)))
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    return look_up(f"function in {file}", name, functions)


def call_explained(file: Path, function: Callable[[], Any]) -> Any:
    """Calls code from a user's file, and reports a failure by its line."""
    try:
        return function()
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if Path(frame.filename) == file]
        raise UserError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
