"""Imports go one way."""

import re
from pathlib import Path

import fsl_jax

PACKAGE = Path(fsl_jax.__file__).parent
LEAVES = {"augment", "errors", "files", "hosts", "keys", "losses", "parallel", "progress", "remote"}
MAY_IMPORT = {
    "backbones": set(),
    "data": set(),
    "reports": {"data"},
    "runtime": set(),
    "plugins": set(),
    "learners": {"backbones"},
    "evaluation": {"data", "learners"},
    "training": {"backbones", "data", "learners", "evaluation"},
    "sequential": {"learners"},
    "config": {"sequential", "backbones", "data", "learners", "evaluation", "training", "plugins"},
    "protocols": {
        "backbones",
        "data",
        "learners",
        "evaluation",
        "training",
        "config",
        "plugins",
        "reports",
        "runtime",
        "sequential",
    },
    "__main__": {"cli"},
    "cli": {"config", "protocols"},
}


def test_no_import_runs_against_the_layers():
    for file in PACKAGE.rglob("*.py"):
        layer = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        matches = re.findall(r"from fsl_jax(?:\.(\w+)| import ([\w, ]+))", file.read_text())
        imported = {name for match in matches for name in "".join(match).split(", ")}
        allowed = (
            {layer, *LEAVES, *MAY_IMPORT[layer]}
            if layer in MAY_IMPORT
            else {"errors", "files", "hosts"}
        )
        assert imported <= allowed, file
        assert "ml_collections" not in file.read_text() or layer in {"config", "protocols"}, file


def test_every_public_name_exists():
    assert all(getattr(fsl_jax, name).__doc__ for name in fsl_jax.__all__)
