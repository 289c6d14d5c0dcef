"""Episodes as a plain file: JSON Lines, one episode a line, images by class and name."""

import collections
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from fsl_jax.data.image_set import ImageSet
from fsl_jax.data.sampling import MAX_EPISODE_IMAGES, MAX_EPISODES, Draw, Episodes, Shape
from fsl_jax.errors import UserError, require

_MAX_BYTES = 2 * 10**9


def to_lines(images: ImageSet, episodes: Episodes) -> Iterator[str]:
    names, size, classes = _names(images), episodes.shape.support_size, list(images.classes)
    for rows, chosen in zip(episodes.draw.indices.tolist(), episodes.classes(images), strict=True):
        episode = {
            "dataset": images.name,
            "classes": [classes[number] for number in chosen],
            "support": [names[row] for row in rows[:size]],
            "queries": [names[row] for row in rows[size:]],
        }
        yield json.dumps(episode, separators=(",", ":")) + "\n"


def read(file: Path, test_sets: Mapping[str, ImageSet]) -> dict[str, list[Episodes]]:
    """Each data set's episodes in the file's order, as one list for each shot count."""
    require(file.is_file(), f"There is no episode list {file}. Paths are relative to {Path.cwd()}.")
    require(file.stat().st_size <= _MAX_BYTES, f"{file} is over the limit of 2 GB. Split it.")
    rows_of = {
        name: {pair: row for row, pair in enumerate(_names(images))}
        for name, images in test_sets.items()
    }
    found: dict[tuple[str, int], tuple[Shape, list[np.ndarray]]] = {}
    for number, line in _numbered_lines(file):
        try:
            name, shape, episode = _parse(line, rows_of)
            first, episodes = found.setdefault((name, shape.shots), (shape, []))
            require(
                shape == first,
                f"it has {shape.ways} classes and {shape.ways * shape.queries} queries, unlike the "
                f"earlier {shape.shots}-shot episodes. Put each size in a file of its own.",
            )
            require(len(episodes) < MAX_EPISODES, f"the limit is {MAX_EPISODES:,} episodes.")
            episodes.append(episode)
        except UserError as error:
            raise UserError(f"{file}, line {number}: {error}") from None
    lists: dict[str, list[Episodes]] = {name: [] for name in test_sets}
    for (name, _), (shape, episodes) in found.items():
        lists[name].append(Episodes(shape, Draw(*np.stack(episodes, axis=1))))
    for name, each in lists.items():
        require(each, f"{file} has no episodes of {name}. Name the list that was exported for it.")
    return lists


def _numbered_lines(file: Path) -> Iterator[tuple[int, str]]:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            yield from ((i, line) for i, line in enumerate(stream, 1) if line.strip())
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(
    line: str, rows_of: Mapping[str, Mapping[tuple[str, str], int]]
) -> tuple[str, Shape, np.ndarray]:
    """The data set, the shape, and the rows above the labels, [2, images]."""
    try:
        episode = json.loads(line)
        name, classes, size = str(episode["dataset"]), episode["classes"], len(episode["support"])
        pairs = [
            (str(label), str(image)) for label, image in episode["support"] + episode["queries"]
        ]
        label_of = {str(label): number for number, label in enumerate(classes)}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UserError(
            'it is not one JSON object with "dataset", "classes", and "support" and "queries" as '
            "lists of [class, image]. See docs/hard-episodes.md."
        ) from None
    require(name in rows_of, f"it is of {name}. Name that in data.name or eval.datasets.")
    require(len(pairs) <= MAX_EPISODE_IMAGES, f"the limit is {MAX_EPISODE_IMAGES:,} images.")
    for pair in pairs:
        if pair not in rows_of[name] or pair[0] not in label_of:
            place = f"the test split of {name}" if pair[0] in label_of else 'one of its "classes"'
            raise UserError(f"image '{pair[1]}' of class '{pair[0]}' is not in {place}.")
    require(len(set(pairs)) == len(pairs), "it uses an image twice. Give each one role.")
    labels = [label_of[label] for label, _ in pairs]
    shape = _shape(labels[:size], len(pairs) - size, len(classes))
    return name, shape, np.array([[rows_of[name][pair] for pair in pairs], labels], np.int32)


def _shape(support_labels: Sequence[int], queries: int, ways: int) -> Shape:
    shots = collections.Counter(support_labels)
    require(
        len(shots) == ways >= 2 and len(set(shots.values())) == 1,
        "it needs two or more different classes, with equally many support images each.",
    )
    require(
        queries and not queries % ways,
        f"its {queries} queries must be a positive multiple of its {ways} classes.",
    )
    return Shape(ways, shots[0], queries // ways)


def _names(images: ImageSet) -> list[tuple[str, str]]:
    return [(label, name) for label, names in images.classes.items() for name in names]
