"""The test of a trained model: which episodes it gets, and the rows that describe the outcome."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from fsl_jax.data import catalog, episode_lists
from fsl_jax.data.image_set import ImageSet
from fsl_jax.data.sampling import Episodes, EpisodeSampler, Shape, fingerprint
from fsl_jax.errors import require
from fsl_jax.evaluation import support_search
from fsl_jax.evaluation.episodes import Evaluator, Scores
from fsl_jax.learners.base import Variables
from fsl_jax.parallel import Resources
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.protocols.model import Model
from fsl_jax.protocols.subject import Subject
from fsl_jax.protocols.weights import OUTSIDE, Weights
from fsl_jax.reports import statistics


class Outcome(NamedTuple):
    """One data set at one shot count."""

    row: dict[str, Any]
    images: ImageSet
    episodes: Episodes
    scores: Scores


class Testing:
    """Making one loads the data and checks that the episodes fit it; `run` does the work."""

    def __init__(self, config: ConfigDict, model: Model, inputs: Inputs) -> None:
        self._config, self._model = config, model
        self._resources, self._cache = Resources(**config.resources), inputs.feature_cache
        names = config.data.name, *config.eval.datasets
        self._sets = {name: inputs.load(name, "test") for name in dict.fromkeys(names)}
        self._lists = self._read() if config.eval.episode_list else self._draw()
        if config.eval.support != "random":
            for name, lists in self._lists.items():
                support_search.require_searchable(self._sets[name], lists[0])
        self._subject = Subject(config, model, inputs)

    @property
    def data_digests(self) -> list[str]:
        return [images.digest for images in self._sets.values()]

    def run(self, weights: Weights | None) -> Iterator[Outcome]:
        config, learner = self._config, self._model.learner
        variables = self._subject.variables(weights)
        untrained = self._subject.variables(None) if config.eval.untrained else None
        for name, images in self._sets.items():
            lists = self._with_chosen_supports(variables, images, self._lists[name])
            evaluate = Evaluator(
                learner,
                variables,
                images.images,
                lists,
                config.seed,
                self._resources,
                cache=self._cache,
            )
            after = evaluate(variables, f"Testing on {name}")
            before = evaluate(untrained, "Testing before training") if untrained else None
            for number, (episodes, scores) in enumerate(zip(lists, after, strict=True)):
                row = self._row(images, episodes, scores, weights)
                if before:
                    row["untrained_accuracy"] = float(before[number].accuracy.mean())
                yield Outcome(row, images, episodes, scores)

    def _draw(self) -> dict[str, list[Episodes]]:
        settings = self._config.eval

        def draw(images: ImageSet, shots: int) -> Episodes:
            shape = Shape(settings.ways, shots, settings.queries)
            sample = EpisodeSampler(
                images, shape, settings.seed, "test", dirichlet=settings.dirichlet
            )
            return sample.first(settings.episodes)

        return {
            name: [draw(images, shots) for shots in settings.shots]
            for name, images in self._sets.items()
        }

    def _read(self) -> dict[str, list[Episodes]]:
        file, ways = Path(self._config.eval.episode_list).expanduser(), self._config.eval.ways
        lists = episode_lists.read(file, self._sets)
        for shape, _ in (episodes for each in lists.values() for episodes in each):
            require(
                shape.ways == ways or not self._model.learner.fixed_ways,
                f"{file} has {shape.ways}-way episodes, but the learner's head has {ways} outputs. "
                f"Train it with train.ways and eval.ways of {shape.ways}.",
            )
        return lists

    def _with_chosen_supports(
        self, variables: Variables, images: ImageSet, lists: list[Episodes]
    ) -> list[Episodes]:
        settings, encode = self._config.eval, self._model.prototypes.encode
        if settings.support == "random":
            return lists
        search, hard = support_search.Search(**settings.search), settings.support == "hard"
        return support_search.replace_supports(
            search, hard, encode, variables, images, lists, self._resources
        )

    def _row(
        self, images: ImageSet, episodes: Episodes, scores: Scores, weights: Weights | None
    ) -> dict[str, Any]:
        settings = self._config.eval
        is_listed = settings.episode_list and settings.support == "random"
        return {
            "dataset": images.name,
            **episodes.shape._asdict(),
            **statistics.summarise(scores.accuracy, scores.loss),
            "support": "listed" if is_listed else settings.support,
            "dirichlet": settings.dirichlet or None,
            **self._subject.description(weights, self._departures(images, episodes, weights)),
            "note": catalog.describe(images.name).note or None,
            "fingerprint": fingerprint(images, episodes.draw),
            "data_digest": images.digest,
            "data_form": images.form or None,
            "data_complete": catalog.is_complete(images),
        }

    def _departures(
        self, images: ImageSet, episodes: Episodes, trained: Weights | None
    ) -> list[str]:
        """Why a result is not comparable with published ones; empty if it is."""
        settings, shape, count = self._config.eval, episodes.shape, len(episodes.draw.indices)
        reasons, seen = catalog.departures(images), trained.seen if trained else {}
        if leaked := set(images.classes) & {name for each in seen.values() for name in each}:
            reasons.append(f"the backbone has seen {len(leaked)} of the test classes")
        if OUTSIDE in seen and catalog.describe(images.name).from_imagenet:
            reasons.append(
                "the backbone's pretraining overlaps the test classes, which are ImageNet's"
            )
        if trained and trained.image_shape[0] != images.images.shape[1]:
            reasons.append(f"the backbone was trained at {trained.image_shape[0]} px")
        if settings.support != "random":
            reasons.append(f"supports were searched to be {settings.support}")
        if settings.dirichlet:
            reasons.append(f"queries are imbalanced, by Dirichlet({settings.dirichlet:g})")
        if settings.episode_list:
            reasons.append("the episodes come from a list")
        if not catalog.describe(images.name).benchmark:
            return reasons
        if trained:
            reasons += [
                f"the backbone was trained on {name}" for name in seen if name != images.name
            ]
            reasons += trained.departures
        if shape.ways not in (5, 20) or shape.shots not in (1, 5) or shape.queries != 15:
            reasons.append("published episodes have 5 or 20 ways, 1 or 5 shots and 15 queries")
        if count < 1000:
            reasons.append(f"{count} episodes, not 1,000")
        return list(dict.fromkeys(reasons))
