"""Loads an experiment file, and applies overrides given as text."""

import ast
import inspect
import os
import re
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.config.defaults import OPEN_SECTIONS, default_config, flatten, is_open
from fsl_jax.config.sequential import is_sequential, sequential_config
from fsl_jax.errors import UserError, look_up, require, suggest
from fsl_jax.plugins import call_explained, load_function

_PRESET = re.compile(r"(.*?)(?::(\w*))?", re.DOTALL)
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    tuple: "a list such as 1,5",
}


def shipped_experiments() -> dict[str, Path]:
    """They lie inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    home = package if (package / "experiments").is_dir() else package.parent
    return {file.stem: file for file in sorted((home / "experiments").glob("[!_]*.py"))}


def load_config(name_or_path: str | os.PathLike[str]) -> ConfigDict:
    """The settings of a shipped experiment, or of a Python file that defines `get_config()`.

    After a colon may come a word for `get_config`, as in `cdfsl_finetune:cpu`. Assigning to a key
    that does not exist raises an error.
    """
    name, preset = _PRESET.fullmatch(str(name_or_path)).groups()  # type: ignore[union-attr]
    file, shipped = Path(name), shipped_experiments()
    if file.suffix != ".py":
        file = look_up("experiment", name, shipped)
    elif not file.is_file():
        raise UserError(f"There is no file {file}. {suggest(file.stem, shipped)}")
    get_config = load_function(file, "get_config")
    require(
        not preset or inspect.signature(get_config).parameters,
        f"{file.stem} has no presets. Leave out ':{preset}'.",
    )
    given = call_explained(file, lambda: get_config(preset) if preset else get_config())
    require(
        isinstance(given, ConfigDict),
        f"get_config() in {file} must return a ConfigDict, such as fsl_jax.default_config().",
    )
    config = completed(given)
    config.name = file.stem
    return config


def completed(given: ConfigDict) -> ConfigDict:
    """A locked copy with defaults for what is missing. Refuses unknown keys and wrong types."""
    config = sequential_config() if is_sequential(given) else default_config()
    for key, value in flatten(given.to_dict()).items():
        assign(config, key, value)
    config.lock()
    for section in OPEN_SECTIONS:
        if _has(config, section):
            config[section].unlock()
    return config


def override(config: ConfigDict, key: str, text: str) -> None:
    """Sets a dotted key from its value on the command line."""
    assign(config, key, _parse(text, flatten(config).get(key)))


def assign(config: ConfigDict, key: str, value: Any) -> None:
    """Sets a dotted key. A lone value serves for a list of one."""
    section, _, name = key.rpartition(".")
    if is_open(key) and _has(config, section):
        with config[section].ignore_type():
            config[section][name] = value
        return
    current = look_up("setting", key, flatten(config))
    if isinstance(current, tuple) and isinstance(value, list):
        value = tuple(value)
    elif isinstance(current, tuple) and isinstance(value, dict | int | float):
        value = (value,)
    elif isinstance(current, float) and type(value) is int:
        value = float(value)
    elif type(current) is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    require(
        type(value) is type(current) or current is None,
        f"{key} must be {_KINDS.get(type(current), 'text')}, not {value!r}.",
    )
    (config[section] if section else config)[name] = value


def _has(config: ConfigDict, section: str) -> bool:
    kind, name = section.split(".")
    return name in config.get(kind, {})


def _parse(text: str, current: Any) -> Any:
    """Reads `text` as a value like `current`. What does not fit stays text, to be refused."""
    if isinstance(current, str):
        return text
    if isinstance(current, bool):
        return _BOOLEANS.get(text.lower(), text)
    if isinstance(current, tuple) and "{" not in text:
        items = (item.strip() for item in text.strip("()[] ").split(","))
        return tuple(_parse(item, None) for item in items if item)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _BOOLEANS.get(text.lower(), text)
