"""The `active` protocol: choose which samples to label, and let judges score the list."""

import functools
import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from fsl_jax import files
from fsl_jax.config import identity
from fsl_jax.data import index_lists
from fsl_jax.data.sampling import shuffled
from fsl_jax.errors import require
from fsl_jax.keys import purpose_key
from fsl_jax.parallel import one_blas_thread
from fsl_jax.progress import progress_bar
from fsl_jax.protocols import placement, workdir
from fsl_jax.protocols.factories import configured
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.sequential import publishing
from fsl_jax.protocols.sequential.samples import Samples
from fsl_jax.reports import tables
from fsl_jax.reports.sequential import ActiveResults
from fsl_jax.sequential import judging, selection
from fsl_jax.sequential.catalog import STRATEGIES
from fsl_jax.sequential.pool import Pool, PoolModel
from fsl_jax.sequential.selection import Oracle, Situation, Strategy
from fsl_jax.sequential.self_training import predict_others


def run(config: ConfigDict, inputs: Inputs, folder: Path | None) -> ActiveResults:
    # Whatever can be wrong with the input fails here, before the workdir is touched.
    require(not config.eval.stream, "eval.stream is for --protocol=online. A list is eval.lists.")
    runs = _Runs(config, Samples(config, inputs))
    named, digests = runs.identity()
    folder = folder or publishing.default_workdir(inputs, named)
    record = workdir.make_record(identity.in_use(config), named | digests)

    with placement.opened(folder, record) as folder, one_blas_thread():
        (folder / "lists").mkdir(exist_ok=True)
        lists = [runs.listed(k, folder / f"lists/run_{k}.txt") for k in range(len(runs.starts))]
        rows, written = _judged(config, runs, lists)
        evaluation = workdir.next_evaluation(folder)
        results = ActiveResults("active", rows, folder, evaluation, config.eval.errors)
        publishing.publish(results, record, written)
        return results


def _judged(
    config: ConfigDict, runs: "_Runs", lists: list[np.ndarray]
) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """The rows of results and, if the test set has no labels, the files of predictions."""
    rows: list[dict[str, Any]] = []
    written, judges = {}, dict.fromkeys(config.eval.judges)
    with progress_bar("Judging", len(lists) * len(judges), "list") as bar:
        for (number, chosen), judge in itertools.product(enumerate(lists), judges):
            budgets = sorted(
                {min(count, len(chosen)) for count in (*config.eval.budgets, len(chosen))}
            )
            answers = runs.predictions(judge, chosen, budgets)
            rows += runs.rows(number, chosen, judge, budgets, answers)
            if runs.samples.test.labels is None:
                table = tables.of_numbers([f"{n} labels" for n in budgets], answers.T.tolist())
                written[f"predictions/run_{number}_{judge}.csv"] = table
            bar.update()
    return rows, written


class _Runs:
    """Makes and judges the lists. Their rows are those of the training file, not of the pool.

    Attributes:
        starts: For each run, its initial set or, under `eval.lists`, its whole list.
    """

    def __init__(self, config: ConfigDict, samples: Samples) -> None:
        self._config, self.samples, settings = config, samples, config.eval
        factory, options = configured("strategy", config.strategy, STRATEGIES)
        self._strategy, self._model = factory(**options), PoolModel(**config.model)
        require(
            isinstance(self._strategy, Strategy),
            f"{config.strategy.name} must return an fsl_jax.Strategy.",
        )
        self._is_listed, pool = bool(settings.lists), samples.pool
        require(
            not (settings.lists and settings.initial_sets),
            "Give eval.lists or eval.initial_sets, not both.",
        )
        key = "lists" if self._is_listed else "initial_sets"
        self.starts = samples.read_lists(settings[key], f"eval.{key}", pool) or [
            pool[shuffled(len(pool), config.seed, f"initial set {k}")[: settings.initial]]
            for k in range(settings.runs)
        ]
        for start in self.starts:
            selection.require_affordable(
                len(pool), len(start), len(start) if self._is_listed else settings.budget
            )
        self._departures = samples.departures(["train", "test"])

    def identity(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The settings that decide the lists, and digests of the data and code that do."""
        config, prefixes = self._config, ["protocol", "data.features", "data.validation"]
        if not self._is_listed:
            prefixes += ["seed", "strategy.", "model.gamma", "model.ridge", "model.graph"]
        named = publishing.settings_under(config, *prefixes)
        if config.eval.lists or config.eval.initial_sets:
            named["the given samples"] = f"digest {publishing.fingerprint(*self.starts)}"
        if not self._is_listed:
            named |= {"eval.budget": config.eval.budget, "eval.initial": config.eval.initial}
            if file := config.strategy.name.rpartition(":")[0]:
                digest = hashlib.sha256(Path(file).read_bytes()).hexdigest()
                named["the strategy's file"] = f"digest {digest[:16]}"
        named["data.name"] = config.data.name
        return named, {"the train data": f"digest {self.samples.digest}"}

    def listed(self, number: int, file: Path) -> np.ndarray:
        """Made and written to `file`, unless an earlier command has done that."""
        if not file.exists():
            rows = self.starts[number]
            if not self._is_listed:
                rows = np.concatenate([*self._chosen(number)])
            files.write(file, index_lists.to_text(rows))
        return self.samples.read_lists(file, "the workdir", self.samples.pool)[0]

    def predictions(self, judge: str, rows: np.ndarray, budgets: list[int]) -> np.ndarray:
        """[budgets, test samples]."""
        samples = self.samples
        places, labels = np.searchsorted(samples.pool, rows), samples.labels[rows]
        if judge == "own":
            predict = functools.partial(predict_others, self._pool, self._model)
            return np.stack(
                [predict(places[:n], labels[:n], samples.classes).argmax(1) for n in budgets]
            )
        known, asked = self._common
        return judging.common_predictions(judge, known[places], labels, asked, budgets)

    def rows(
        self, number: int, chosen: np.ndarray, judge: str, budgets: list[int], answers: np.ndarray
    ) -> Iterator[dict[str, Any]]:
        config, truth, departures = self._config, self.samples.test.labels, [*self._departures]
        initial = None if self._is_listed else len(self.starts[number])
        if len(chosen) != 5000 or initial not in (None, 50):
            departures.append("the benchmark's lists have 5,000 samples, from 50 initial ones")
        if config.data.features != "pca50":
            departures.append("the benchmark prescribes the 50 PCA features")
        if judge == "own":
            departures.append("the benchmark ranks lists by common judges")
        for count, given in zip(budgets, answers, strict=True):
            yield {
                "run": number,
                "judge": judge,
                "labels": count,
                "error": None if truth is None else float((given != truth).mean()),
                "dataset": config.data.name,
                "features": config.data.features,
                "strategy": "listed" if self._is_listed else config.strategy.name,
                **publishing.verdict(departures),
                "fingerprint": publishing.fingerprint(chosen[: initial or None]),
            }

    def _chosen(self, number: int) -> Iterator[np.ndarray]:
        """Only the oracle holds the labels."""
        pool, budget = self.samples.pool, self._config.eval.budget
        oracle = Oracle(self.samples.labels[pool], budget)
        initial = np.searchsorted(pool, self.starts[number])
        situation = Situation(
            self._pool, self._model, self.samples.classes, initial, oracle(initial)
        )
        key = jax.random.fold_in(purpose_key(self._config.seed, "strategy"), number)
        yield pool[initial]
        with progress_bar(f"Choosing, run {number}", budget, "label", len(initial)) as bar:
            for rows in selection.batches(self._strategy, situation, oracle, budget, key):
                yield pool[rows]
                bar.update(len(rows))

    @functools.cached_property
    def _common(self) -> list[np.ndarray]:
        samples = self.samples
        return samples.common(samples.images[samples.pool], samples.test.images)

    @functools.cached_property
    def _pool(self) -> Pool:
        samples = self.samples
        if self._config.data.features != "gradients":
            return Pool(self._common[0], others=self._common[1])
        own, others = samples.features(samples.images[samples.pool], samples.test.images)
        return Pool(own, self._common[0], others)
