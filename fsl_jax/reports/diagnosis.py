"""Why episodes fail: their spread of accuracy, confused classes, and the episodes themselves."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from fsl_jax.data.image_set import ImageSet
from fsl_jax.data.sampling import Episodes
from fsl_jax.reports.statistics import hard_count

_MOST_BARS, _PAIRS, _EXAMPLES, _HARDEST, _EASIEST = 100, 8, 4, 3, 2
_MOST_CLASSES, _MOST_SHOTS, _MOST_QUERIES, _MOST_PIXELS = 20, 5, 15, 64  # Keep the page small.


class Bar(NamedTuple):
    """The episodes from accuracy `start` to the next bar's, and how many are in the hard tail."""

    start: float
    episodes: int
    hard: int


class Pair(NamedTuple):
    """Two classes, and how many of their queries, in episodes with both, went to the other."""

    names: list[str]
    pictures: list[list[str]]
    mistakes: int
    queries: int


class ClassRow(NamedTuple):
    """One class of an episode. Each query shown has its picture and the label that it was given."""

    name: str
    support: list[str]
    queries: list[tuple[str, int]]
    correct: int
    asked: int


class Example(NamedTuple):
    number: int
    accuracy: float
    loss: float
    names: list[str]
    rows: list[ClassRow]


class Diagnosis(NamedTuple):
    bars: list[Bar]
    pairs: list[Pair]
    hardest: list[Example]
    easiest: list[Example]


def diagnose(
    images: ImageSet,
    episodes: Episodes,
    accuracy: np.ndarray,
    loss: np.ndarray,
    predictions: np.ndarray,
) -> Diagnosis:
    """Pictures are JPEG files in base 64. Among equal accuracies, the higher loss is the harder."""
    names, classes = list(images.classes), episodes.classes(images)
    order, size = np.lexsort((-loss, accuracy)), episodes.shape.support_size

    def example(number: int) -> Example:
        rows, labels = (each[number] for each in episodes.draw)
        chosen, shown = [names[each] for each in classes[number]], []
        for label, name in enumerate(chosen[:_MOST_CLASSES]):
            support = rows[:size][labels[:size] == label][:_MOST_SHOTS]
            mine = labels[size:] == label
            given = predictions[number][mine][:_MOST_QUERIES].tolist()
            pictures = _pictures(images, rows[size:][mine][:_MOST_QUERIES])
            queries = sorted(zip(pictures, given, strict=True), key=lambda each: each[1] == label)
            counts = int((predictions[number][mine] == label).sum()), int(mine.sum())
            shown.append(ClassRow(name, _pictures(images, support), queries, *counts))
        return Example(int(number), accuracy[number], loss[number], chosen, shown)

    return Diagnosis(
        _histogram(accuracy, predictions.shape[1]),
        _confused_pairs(images, classes, episodes.draw.labels[:, size:], predictions),
        list(map(example, order[:_HARDEST])),
        list(map(example, order[_HARDEST:][::-1][:_EASIEST])),
    )


def _histogram(accuracy: np.ndarray, queries: int) -> list[Bar]:
    """Bars hold whole numbers of correct answers, so that none spans more values than another."""
    width = -(-queries // _MOST_BARS)
    bins = np.sort(np.rint(accuracy * queries).astype(np.int64) // width)
    counts, hard = (
        np.bincount(each, minlength=queries // width + 1).tolist()
        for each in (bins, bins[: hard_count(len(bins))])
    )
    return [Bar(i * width / queries, counts[i], hard[i]) for i in range(len(counts))]


def _confused_pairs(
    images: ImageSet, classes: np.ndarray, answers: np.ndarray, predictions: np.ndarray
) -> list[Pair]:
    true, given = (np.take_along_axis(classes, each, axis=1) for each in (answers, predictions))
    names, wrong = list(images.classes), true != given
    codes = np.minimum(true, given)[wrong] * len(names) + np.maximum(true, given)[wrong]
    codes, mistakes = np.unique(codes, return_counts=True)
    pairs = []
    for place in (-mistakes).argsort(kind="stable")[:_PAIRS]:
        pair = list(divmod(codes[place], len(names)))
        meetings = np.isin(classes, pair).sum(1) == 2
        starts, counts = images.class_starts[pair], np.minimum(images.class_sizes[pair], _EXAMPLES)
        pictures = [_pictures(images, each) for each in map(np.arange, starts, starts + counts)]
        queries = int(np.isin(true[meetings], pair).sum())
        pairs.append(Pair([names[each] for each in pair], pictures, int(mistakes[place]), queries))
    return pairs


def _pictures(images: ImageSet, rows: np.ndarray) -> list[str]:
    return [thumbnail(pixels, _MOST_PIXELS) for pixels in images.images[rows]]


def thumbnail(pixels: np.ndarray, side: int) -> str:
    """A JPEG file in base 64."""
    image = Image.fromarray(pixels.squeeze())
    image.thumbnail((side, side))
    image.save(stream := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return base64.b64encode(stream.getvalue()).decode()
