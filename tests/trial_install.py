"""Installs the committed code outside the checkout, with the newest libraries, and runs it.

`FSL_JAX_PYTHONS` may name interpreters, with commas between. They take a wheel and git in turn.
"""

import itertools
import json
import os
import subprocess
import sys

import pytest

from tests.offline import ROOT

PYTHONS = os.environ.get("FSL_JAX_PYTHONS", f"{sys.executable},{sys.executable}").split(",")


@pytest.mark.parametrize(
    ("python", "source"), list(zip(PYTHONS, itertools.cycle(["wheel", "git"])))
)
def test_the_quickstart_runs(python, source, tmp_path):
    def call(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    call(python, "-m", "venv", "env")
    wanted, pip = f"git+{ROOT.as_uri()}", tmp_path / "env/bin/pip"
    if source == "wheel":
        call(pip, "wheel", "--quiet", "--no-deps", wanted)
        (wanted,) = tmp_path.glob("*.whl")
    call(pip, "install", "--quiet", "--no-compile", wanted)
    call("env/bin/fsl-jax", "run", "--config=quickstart", "--workdir=run")
    print(json.loads((tmp_path / "run/config.json").read_text())["versions"])
    rows = json.loads((tmp_path / "run/results.json").read_text())["results"]
    assert rows[0]["accuracy"] > 0.95
