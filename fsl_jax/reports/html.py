"""`report.html`: one page that needs no other file."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from fsl_jax.files import read_log
from fsl_jax.reports import curves, leaderboard
from fsl_jax.reports.diagnosis import Diagnosis
from fsl_jax.reports.results import Results
from fsl_jax.reports.sequential import OnlineResults, SequentialResults


def render(results: Results, record: Mapping[str, Any], diagnoses: Sequence[Diagnosis]) -> str:
    """The page for `results`, from the content of `config.json` and each scored row's diagnosis."""
    step = results.rows[0]["selected_step"]
    metrics = read_log(results.workdir / "metrics.jsonl") if step else []
    return page(
        "report",
        title=record["config"]["name"],
        results=results,
        record=record,
        diagnoses=diagnoses,
        scored=[row for row in results.rows if row["episodes"]],
        leaderboard=leaderboard,
        training=metrics and curves.training(metrics, step),
        probes=results.forgetting and curves.probes(results.forgetting),
    )


def render_sequential(results: SequentialResults, record: Mapping[str, Any]) -> str:
    """The page of an active or online run."""
    if isinstance(results, OnlineResults):
        plot = curves.mistakes(results.mistakes, results.summary["curve"])
    else:
        plot = curves.errors(results.summary) if results.summary else ""
    return page(
        "sequential", title=record["config"]["name"], results=results, record=record, plot=plot
    )


def page(name: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("fsl_jax.reports", "")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(f"{name}.html.jinja").render(values)
