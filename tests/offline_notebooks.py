"""Runs the notebooks. A kernel talks over loopback."""

import nbclient
import nbformat
import pytest

from tests.offline import ROOT


@pytest.mark.parametrize("name", sorted(file.name for file in (ROOT / "notebooks").glob("*.ipynb")))
def test_it_runs_and_shows_a_table(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / name, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    shown = [x.get("data", {}) for cell in notebook.cells for x in cell.get("outputs", ())]
    assert any("<table" in each.get("text/html", "") for each in shown)
