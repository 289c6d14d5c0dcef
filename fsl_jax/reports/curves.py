"""Plots by training step, as SVG in base 64."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]


def training(metrics: Rows, selected_step: int) -> str:
    """The loss and the accuracies, from the lines of `metrics.jsonl`."""
    figure, (loss, accuracy) = _figure("Loss", "Accuracy (%)")
    for axes, key, label, factor in (
        (loss, "loss", "training", 1),
        (loss, "candidate_loss", "all candidates", 1),
        (accuracy, "accuracy", "training", 100),
        (accuracy, "validation_accuracy", "validation", 100),
    ):
        if points := [(each["step"], factor * each[key]) for each in metrics if key in each]:
            axes.plot(*zip(*points, strict=True), marker="." * (len(points) < 50), label=label)
    accuracy.axvline(selected_step, color="grey", linestyle=":", label="selected")
    return _encoded(figure)


def probes(forgetting: Rows) -> str:
    figure, (axes,) = _figure("Probe accuracy (%)")
    for row, colour in zip(forgetting, ("tab:red", "tab:blue", "grey"), strict=True):
        percent = [100 * each for each in row["accuracy"]]
        axes.plot(
            row["steps"], percent, ".-", color=colour, label=f"{row['group']} {row['probes']}"
        )
    return _encoded(figure)


def _figure(*quantities: str) -> tuple[Any, Any]:
    from matplotlib.figure import Figure  # Slow, and not needed without training.

    figure = Figure(figsize=(4.5 * len(quantities), 3.2), layout="constrained")
    (row,) = figure.subplots(1, len(quantities), squeeze=False)
    for axes, quantity in zip(row, quantities, strict=True):
        axes.set(xlabel="Step", ylabel=quantity)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def _encoded(figure: Any) -> str:
    for axes in figure.axes:
        axes.legend(frameon=False)
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()
