"""How long a run will take, known before it has decoded an image."""

import functools
from collections import Counter
from pathlib import Path

import jax
import numpy as np

from fsl_jax import hosts, remote
from fsl_jax.backbones.ensemble import members_of
from fsl_jax.data.feeders import Batch
from fsl_jax.evaluation.cost import Work, count_work, measure_rate
from fsl_jax.evaluation.episodes import scorer
from fsl_jax.learners.base import FrozenEncode, Tree
from fsl_jax.parallel import Resources
from fsl_jax.protocols.cdfsl.cells import Cell
from fsl_jax.protocols.cdfsl.models import Models
from fsl_jax.protocols.recipe import Recipe
from fsl_jax.protocols.source_training import make_objective
from fsl_jax.protocols.weights import FILE_NAME, model_folder
from fsl_jax.training.objectives import split_variables

_NOT_WORTH_TIMING = 5e12  # Operations: a few minutes on a small CPU.
_SOURCE_CLASSES = 64


def describe(models: Models, folder: Path) -> str:
    """Counts the operations of the stages that have not ended, and times the backbone."""
    recipes = models.recipes.values()
    if all(
        isinstance(x.model.learner.encode, FrozenEncode) and not x.config.train.steps
        for x in recipes
    ):
        return "Each image is embedded once, unless the cache has it. Progress bars give the time."
    if hosts.are_several() or remote.is_remote(folder):
        return "Progress bars give the time."
    stages: dict[Path, Recipe] = {}
    testing: Work = Counter()
    for key, recipe in models.recipes.items():
        stages[model_folder(folder, key)] = recipe
        if recipe.pretraining:
            stages[models.pretraining_folder(key, folder)] = recipe.pretraining
        testing += _testing_work(recipe, models.cells[key])
    unfinished = (stage for place, stage in stages.items() if not (place / FILE_NAME).exists())
    training: Work = sum(map(_training_work, unfinished), Counter())
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    if (training + testing).total() < _NOT_WORTH_TIMING:
        return f"Projected time on {devices}: a few minutes at most."

    model, resources = recipe.model, Resources(**recipe.config.resources)
    member = members_of(model.backbone)[0]
    rate = functools.cache(lambda size: measure_rate(member, model.image_shape, size, resources))
    train, test = (sum(n / rate(size) for size, n in work.items()) for work in (training, testing))
    advice = ""
    if jax.default_backend() == "cpu" and train + test > 24 * 3600:
        advice = " For a CPU, add :cpu to the name of a shipped CD-FSL experiment."
    return (
        f"Projected time on {devices}: roughly {_spoken(train + test)} (training {_spoken(train)}, "
        f"testing {_spoken(test)}), less what has been saved.{advice}"
    )


def _training_work(recipe: Recipe) -> Work:
    train, model = recipe.config.train, recipe.model
    if not train.steps:
        return Counter()
    objective = make_objective(recipe.config, model, _SOURCE_CLASSES)
    shape, groups = (train.batch_size,), 1
    if model.training_learner:
        candidates = (train.candidates,) * (train.mining != "none")
        shape = (*candidates, train.ways * (train.shots + train.queries))
        groups = train.episodes_per_step
    variables = jax.eval_shape(objective.init, _key(), _images(recipe, 2))
    batch = Batch(_like((*shape, *model.image_shape), np.uint8), _like(shape, np.int32))
    arguments = *split_variables(variables), batch, _key(), np.float32(0)
    return count_work(jax.grad(objective.loss, has_aux=True), arguments, train.steps * groups)


def _testing_work(recipe: Recipe, cells: list[Cell]) -> Work:
    learner, settings = recipe.model.learner, recipe.config.eval
    variables = jax.eval_shape(
        lambda key, images: learner.init(key, images, settings.ways), _key(), _images(recipe, 2)
    )
    most = {cell.target: len(cell.rows) for cell in sorted(cells, key=lambda each: len(each.rows))}
    work = count_work(learner.encode, (variables, _images(recipe, 64)), sum(most.values()) / 64)
    for shape, count in Counter(cell.shape for cell in cells).items():
        size = shape.ways * (shape.shots + shape.queries)
        unlabeled = min(settings.unlabeled.per_episode, cells[0].target.unlabeled_count)
        inputs = jax.eval_shape(learner.encode, variables, _images(recipe, size + unlabeled))
        arguments = variables, inputs, _like((size,), np.int32), _key()
        work += count_work(scorer(learner, shape), arguments, count * settings.episodes)
    return work


def _images(recipe: Recipe, count: int) -> Tree:
    return _like((count, *recipe.model.image_shape), np.float32)


def _like(shape: tuple[int, ...], dtype: type) -> Tree:
    return jax.ShapeDtypeStruct(shape, dtype)


def _key() -> Tree:
    return jax.eval_shape(jax.random.key, 0)


def _spoken(seconds: float) -> str:
    for unit, length in (("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
