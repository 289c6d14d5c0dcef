"""Scores cells, and logs each episode as it ends, so that a run resumes in the middle of a cell."""

import hashlib
import json
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import fsl_jax
from fsl_jax import files
from fsl_jax.config.identity import in_use
from fsl_jax.data.image_set import Pixels, gathered
from fsl_jax.data.sampling import Draw, Episodes
from fsl_jax.evaluation.episodes import Evaluator, Scores
from fsl_jax.evaluation.feature_cache import FeatureCache
from fsl_jax.learners.base import Variables
from fsl_jax.parallel import Resources
from fsl_jax.protocols.cdfsl.cells import Cell
from fsl_jax.protocols.recipe import Recipe


class Outcome(NamedTuple):
    """A cell's scores, and the seconds that they took, compilation included."""

    scores: Scores
    seconds: float


def score_cells(
    recipe: Recipe,
    variables: Variables,
    cells: list[Cell],
    folder: Path,
    cache: FeatureCache | None,
) -> dict[Cell, Outcome]:
    """The cells are one target's, and share its features. Their logs lie in `folder`."""
    config, method = recipe.config, _method_digest(recipe, variables)
    folder.mkdir(exist_ok=True)
    paths = [folder / _log_name(method, cell) for cell in cells]
    logs = list(map(files.Log, paths))
    done = [len(log.kept) for log in logs]
    if min(done) < config.eval.episodes:
        clock = time.monotonic()
        images, lists, unlabeled = _compacted(cells)
        resources, learner = Resources(**config.resources), recipe.model.learner
        evaluate = Evaluator(
            learner, variables, images, lists, config.seed, resources, unlabeled, cache
        )
        for number, part in evaluate.parts(variables, f"Testing on {cells[0].target.name}", done):
            seconds, clock = (time.monotonic() - clock) / len(part.loss), time.monotonic()
            fields = zip(*(each.tolist() for each in part), strict=True)
            logs[number].append(
                *(dict(zip(Scores._fields, each, strict=True), seconds=seconds) for each in fields)
            )
    return {cell: _read(path) for cell, path in zip(cells, paths, strict=True)}


def _compacted(cells: list[Cell]) -> tuple[Pixels, list[Episodes], np.ndarray | None]:
    """Only the images in use, with the episodes and their unlabelled images as rows of those."""
    target, rows = cells[0].target, np.unique(np.concatenate([cell.rows for cell in cells]))
    lists = [
        Episodes(shape, Draw(np.searchsorted(rows, indices).astype(np.int32), labels))
        for shape, (indices, labels) in (cell.episodes for cell in cells)
    ]
    if not target.episode_pools:
        return gathered((target.images.images, rows)), lists, None
    pool, places = target.episode_pools
    images = gathered((target.images.images, rows), (pool.images, np.arange(len(pool.images))))
    return images, lists, len(rows) + places


def _method_digest(recipe: Recipe, variables: Variables) -> bytes:
    """Of all that decides the answers, but for the images: settings, weights and code."""
    settings = in_use(recipe.config)
    backbone = {key: value for key, value in settings["backbone"].items() if key != "weights"}
    described = settings["seed"], settings["learner"], backbone, settings["eval"]["unlabeled"]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for leaf in jax.tree.leaves(variables):
        digest.update(np.asarray(leaf).tobytes())
    package = Path(fsl_jax.__file__).parent
    code = [*package.glob("learners/*.py"), *package.glob("backbones/*.py")]
    code += [package / "augment.py", package / "losses.py"]
    plugins = (settings[kind]["name"].rpartition(":")[0] for kind in ("backbone", "learner"))
    for file in (*sorted(code), *map(Path, filter(None, plugins))):
        digest.update(file.read_bytes())
    return digest.digest()


def _log_name(method: bytes, cell: Cell) -> str:
    digest = hashlib.sha256(method + f"{cell.fingerprint} {cell.data_digest}".encode())
    return f"{cell.target.name}-{cell.shape.shots}-shot-{digest.hexdigest()[:16]}.jsonl"


def _read(path: Path) -> Outcome:
    records = files.read_log(path)
    scores = Scores(*(np.array([record[field] for record in records]) for field in Scores._fields))
    return Outcome(scores, sum(record["seconds"] for record in records))
