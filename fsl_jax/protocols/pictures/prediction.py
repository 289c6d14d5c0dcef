"""`fsl-jax predict`: labels for a folder of pictures, from class folders of a few examples."""

import functools
from pathlib import Path

import jax
import numpy as np
from jax import Array

from fsl_jax.errors import require
from fsl_jax.files import StrPath
from fsl_jax.learners.base import Learner, Queries, Support, Tree, Variables
from fsl_jax.progress import progress_bar
from fsl_jax.protocols.pictures import DEFAULT_WEIGHTS
from fsl_jax.protocols.pictures.reading import (
    MOST_EXAMPLES,
    Examples,
    Reader,
    find_examples,
    find_pictures,
    joined,
)
from fsl_jax.reports.pictures import Estimate, Predictions

_MOST_HELD_OUT_ALONE, _FOLDS = 200, 10


def predict(
    support: StrPath,
    query: StrPath,
    output: StrPath | None = None,
    *,
    weights: StrPath = DEFAULT_WEIGHTS,
    transductive: bool = False,
    backbone: str = "",
    cache_dir: StrPath | None = None,
) -> Predictions:
    """Gives each picture under `query` one of the classes under `support`, with a confidence.

    Args:
        support: Holds a folder of one or more pictures for each class.
        query: Holds the pictures to label, at any depth. Those that cannot be read are skipped.
        output: A CSV file to write. A contact sheet is written beside it.
        weights: A hub name, a model's folder or a workdir; or several, joined by `+`.
        transductive: Let the queries inform each other. Otherwise each is answered alone.
        backbone: `file.py:factory`, if the workdir was trained with a backbone of your own.
        cache_dir: For features and compiled programs; by default `~/.cache/fsl_jax`.
    """
    (classes, ignored), paths = find_examples(support), find_pictures(query, "query")
    require(
        len(classes) >= 2,
        f"{support} must hold a folder of pictures for each of two or more classes, such as "
        f"{Path(support, 'cat')}. It has {len(classes)}.",
    )
    require(
        not transductive or len(paths) <= MOST_EXAMPLES,
        f"Transduction takes at most {MOST_EXAMPLES:,} queries, not {len(paths):,}. Split them.",
    )
    if output:
        Predictions.require_writable(Path(output).expanduser())
    reader = Reader(weights, backbone, cache_dir, transductive)
    examples = reader.examples(classes)
    everyone = np.ones(len(examples.labels), bool)
    fitted = _adapt(reader.learner, reader.variables, _support(examples, everyone))
    blocks = reader.blocks(paths, "Predicting")
    if transductive and (whole := list(blocks)):
        blocks = iter([joined(whole)])

    answered, labels, confidences = [], [], []
    for block in blocks:
        count = len(block.paths)
        queries = _padded(block.features, count, count if transductive else reader.block_size)
        answers = np.asarray(_predict(reader.learner, reader.variables, fitted, queries))[:count]
        answered += block.paths
        labels += [examples.classes[label] for label in answers.argmax(1)]
        confidences += np.exp(answers.max(1)).tolist()
    require(answered, f"No picture in {query} could be read. {' '.join(reader.skipped[:3])}")
    shown: dict[str, list[str]] = {name: [] for name in examples.classes}
    for path, label in zip(examples.pictures.paths, examples.labels, strict=True):
        shown[examples.classes[label]].append(path)
    estimate = _estimate(reader, examples)
    result = Predictions(
        answered, ignored + reader.skipped, None, labels, confidences, shown, estimate
    )
    return result.saved(Path(output).expanduser()) if output else result


def _estimate(reader: Reader, examples: Examples) -> Estimate | None:
    """Fits all anew without each example, and without its copies. Lone ones cannot be tried."""
    labels = examples.labels
    originals = np.unique(np.array(examples.pictures.keys, object), return_inverse=True)[1]
    pairs = np.unique(np.c_[labels, originals], axis=0, return_index=True)[1]
    tried = np.sort(pairs[np.bincount(labels[pairs])[labels[pairs]] > 1])
    if not len(tried):
        return None
    count = len(tried) if len(labels) <= _MOST_HELD_OUT_ALONE else min(_FOLDS, len(tried))
    correct, features = 0, jax.device_put(examples.pictures.features)
    examples = examples._replace(pictures=examples.pictures._replace(features=features))
    with progress_bar("Estimating the accuracy", count, "fit") as bar:
        for fold in (tried[i::count] for i in range(count)):
            support = _support(examples, ~np.isin(originals, originals[fold]))
            rows = np.resize(fold, len(tried[::count]))
            answers = _held_out(reader.learner, reader.variables, support, rows, len(fold))
            correct += int((np.asarray(answers)[: len(fold)] == labels[fold]).sum())
            bar.update()
    return Estimate(correct, len(tried), 0 if count == len(tried) else count)


def _support(examples: Examples, mask: np.ndarray) -> Support:
    inputs, labels, marked = jax.device_put((examples.pictures.features, examples.labels, mask))
    return Support(inputs, labels, marked, len(examples.classes))


def _padded(features: Tree, count: int, size: int) -> Queries:
    """To one size, so that one program serves every block and rounds every picture alike."""
    padded = jax.tree.map(lambda x: np.pad(x, ((0, size - count), (0, 0))), features)
    return Queries(padded, jax.device_put(np.arange(size) < count))


@functools.partial(jax.jit, static_argnums=0)
def _adapt(learner: Learner, variables: Variables, support: Support) -> Tree:
    return learner.adapt(variables, support, jax.random.key(0))


@functools.partial(jax.jit, static_argnums=0)
def _predict(learner: Learner, variables: Variables, fitted: Tree, queries: Queries) -> Array:
    return learner.predict(variables, fitted, queries, jax.random.key(0))


@functools.partial(jax.jit, static_argnums=0)
def _held_out(
    learner: Learner, variables: Variables, support: Support, rows: Array, count: Array
) -> Array:
    inputs = jax.tree.map(lambda x: x[rows], support.inputs)
    queries = Queries(inputs, jax.numpy.arange(len(rows)) < count)
    return _predict(learner, variables, _adapt(learner, variables, support), queries).argmax(1)
