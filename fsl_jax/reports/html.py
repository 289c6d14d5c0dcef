"""`report.html`: one page that needs no other file."""

import base64
import io
import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from fsl_jax.reports.results import Results


def render(results: Results, record: Mapping[str, Any]) -> str:
    """The page for `results`, whose run `record` (the content of `config.json`) describes."""
    source = (resources.files("fsl_jax.reports") / "report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    curves = _training_curves(results.workdir / "metrics.jsonl", results.rows[0]["selected_step"])
    return template.render(results=results, record=record, curves=curves)


def _training_curves(metrics: Path, selected_step: int) -> str | None:
    """The loss and the accuracies by step, as SVG in base 64."""
    if not (selected_step and metrics.exists()):
        return None
    from matplotlib.figure import Figure

    records = [json.loads(line) for line in metrics.read_text().splitlines()]
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    loss, accuracy = figure.subplots(1, 2)
    for axes, key, label, factor in (
        (loss, "loss", "training", 1),
        (accuracy, "accuracy", "training", 100),
        (accuracy, "validation_accuracy", "validation", 100),
    ):
        if points := [(each["step"], factor * each[key]) for each in records if key in each]:
            axes.plot(
                *zip(*points, strict=True), marker="." if len(points) < 50 else "", label=label
            )
    accuracy.axvline(selected_step, color="grey", linestyle=":", label="selected")
    accuracy.legend(frameon=False)
    for axes, name in ((loss, "Training loss"), (accuracy, "Accuracy (%)")):
        axes.set(xlabel="Step", ylabel=name)
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()
