"""Plots of training and of learning curves, as SVG in base 64."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Rows = Sequence[Mapping[str, Any]]


def training(metrics: Rows, selected_step: int) -> str:
    """The loss and the accuracies, from the lines of `metrics.jsonl`."""
    figure, (loss, accuracy) = blank("Loss", "Accuracy (%)")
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
    figure, (axes,) = blank("Probe accuracy (%)")
    for row, colour in zip(forgetting, ("tab:red", "tab:blue", "grey"), strict=True):
        percent = [100 * each for each in row["accuracy"]]
        axes.plot(
            row["steps"], percent, ".-", color=colour, label=f"{row['group']} {row['probes']}"
        )
    return _encoded(figure)


def errors(judges: Rows) -> str:
    """Each judge's mean error and its interval, from an active run's summary."""
    figure, (axes,) = blank("Error (%)", along="Labels", width=7)
    for judge in judges:
        error = 100 * np.array(judge["error"])
        margin = 100 * np.array([each or 0 for each in judge["ci95"]])
        axes.plot(judge["labels"], error, ".-", label=judge["judge"])
        axes.fill_between(judge["labels"], error - margin, error + margin, alpha=0.2)
    axes.set(xscale="log", yscale="log" if min(min(each["error"]) for each in judges) else "linear")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,g}")
    return _encoded(figure)


def mistakes(runs: Sequence[np.ndarray], mean: Mapping[str, Any]) -> str:
    """The mistakes so far, in each run and on average."""
    figure, (axes,) = blank("Mistakes so far", along="Samples", width=7)
    for positions in runs:
        axes.step(positions + 1, np.arange(len(positions)) + 1, where="post", color="0.8", lw=0.8)
    axes.plot([0, *mean["samples"]], [0, *mean["mistakes"]], label="mean of the runs")
    return _encoded(figure)


def blank(*quantities: str, along: str = "Step", width: float = 4.5) -> tuple[Any, Any]:
    from matplotlib.figure import Figure  # Slow, and not needed without training.

    figure = Figure(figsize=(width * len(quantities), 3.2), layout="constrained")
    (row,) = figure.subplots(1, len(quantities), squeeze=False)
    for axes, quantity in zip(row, quantities, strict=True):
        axes.set(xlabel=along, ylabel=quantity)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def _encoded(figure: Any) -> str:
    for axes in figure.axes:
        axes.legend(frameon=False)
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()
