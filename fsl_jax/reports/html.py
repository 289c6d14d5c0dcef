"""`report.html`: one page that needs no other file."""

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from fsl_jax.files import read_log
from fsl_jax.reports import curves, leaderboard
from fsl_jax.reports.diagnosis import Diagnosis
from fsl_jax.reports.results import Results


def render(results: Results, record: Mapping[str, Any], diagnoses: Sequence[Diagnosis]) -> str:
    """The page for `results`, from the content of `config.json` and each scored row's diagnosis."""
    source = (resources.files("fsl_jax.reports") / "report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    step = results.rows[0]["selected_step"]
    metrics = read_log(results.workdir / "metrics.jsonl") if step else []
    return template.render(
        results=results,
        record=record,
        diagnoses=diagnoses,
        scored=[row for row in results.rows if row["episodes"]],
        leaderboard=leaderboard,
        training=metrics and curves.training(metrics, step),
        probes=results.forgetting and curves.probes(results.forgetting),
    )
