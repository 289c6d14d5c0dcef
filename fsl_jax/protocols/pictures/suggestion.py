"""`fsl-jax suggest`: which pictures to label next, by active learning on a backbone's features."""

from pathlib import Path

import numpy as np

from fsl_jax.data import folders
from fsl_jax.errors import look_up, require
from fsl_jax.files import StrPath
from fsl_jax.keys import purpose_key
from fsl_jax.parallel import one_blas_thread
from fsl_jax.protocols.pictures import DEFAULT_WEIGHTS
from fsl_jax.protocols.pictures.reading import (
    MOST_EXAMPLES,
    Block,
    Reader,
    find_examples,
    find_pictures,
    joined,
)
from fsl_jax.reports.pictures import Suggestions
from fsl_jax.sequential import selection
from fsl_jax.sequential.catalog import STRATEGIES
from fsl_jax.sequential.pool import Pool, PoolModel

_MOST_POOL, _MOST_FEATURES = 200_000, 2048
_FEW_A_CLASS = 3  # With fewer labels, the model's doubts say less than the pool's shape.
_WITHOUT_LABELS = "auto", "typiclust", "k_centre", "random"


def suggest(
    pool: StrPath,
    count: int,
    output: StrPath | None = None,
    *,
    support: StrPath | None = None,
    weights: StrPath = DEFAULT_WEIGHTS,
    strategy: str = "auto",
    seed: int = 0,
    backbone: str = "",
    cache_dir: StrPath | None = None,
) -> Suggestions:
    """Chooses `count` pictures under `pool` to label next, the most useful first.

    Args:
        pool: Holds unlabelled pictures, at any depth.
        count: How many to choose.
        output: A CSV file to write. A contact sheet is written beside it.
        support: Class folders of what has been labelled. Copies of those are not suggested.
        weights, backbone, cache_dir: As in `predict`.
        strategy: One of active learning's. `auto` covers the pool while labels are few, and then
            asks where the model is in doubt.
        seed: Of the strategy's random choices.
    """
    look_up("strategy", strategy, STRATEGIES | {"auto": None})
    require(0 <= seed < 2**31, f"The seed must lie between 0 and {2**31 - 1:,}.")
    paths = find_pictures(pool, "pool")
    (classes, ignored) = find_examples(support) if support else ({}, [])
    require(
        len(paths) <= _MOST_POOL,
        f"{pool} has {len(paths):,} pictures, and the limit is {_MOST_POOL:,}. Use some of them.",
    )
    require(
        classes or not support or not any(folders.images_under(Path(support).expanduser())),
        f"{support} has no class folder with pictures. Sort them into some.",
    )
    most = min(len(paths), MOST_EXAMPLES)
    require(1 <= count <= most, f"The count must lie between 1 and {most:,} for this pool.")
    require(
        len(classes) >= 2 or strategy in _WITHOUT_LABELS,
        f"{strategy} needs examples of two classes. Give a support, or use the strategy auto.",
    )
    if output:
        Suggestions.require_writable(Path(output).expanduser())
    reader = Reader(weights, backbone, cache_dir)
    examples = reader.examples(classes) if classes else None
    labels = examples.labels if examples else np.zeros(0, np.int32)
    blocks = [last_stages(examples.pictures)] if examples else []
    blocks += map(last_stages, reader.blocks(paths, "Reading the pool"))
    require(blocks, f"No picture in {pool} could be read. {' '.join(reader.skipped[:3])}")
    pictures = joined(blocks)
    firsts = np.unique(np.array(pictures.keys, object), return_index=True)[1]
    rows = np.union1d(firsts, np.arange(len(labels)))
    require(
        count <= (left := len(rows) - len(labels)),
        f"{pool} has only {left:,} different, readable pictures without a label. Lower the count.",
    )
    chosen = choose_rows(pictures.features[rows], labels, count, strategy, seed)
    result = Suggestions([pictures.paths[i] for i in rows[chosen]], ignored + reader.skipped, None)
    return result.saved(Path(output).expanduser()) if output else result


def choose_rows(
    features: np.ndarray, labels: np.ndarray, count: int, strategy: str, seed: int
) -> np.ndarray:
    """Rows of `features` [n, d], whose first ones have the `labels`. It changes `features`."""
    classes = len(set(labels))
    if strategy == "auto":
        is_informed = classes > 1 and len(labels) >= _FEW_A_CLASS * classes
        strategy = "diverse_margin" if is_informed else "typiclust"
    features -= features.mean(0)
    features /= features.std(0) + features.std(0).mean() + 1e-6
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-12
    with one_blas_thread():
        known = max(classes, 2), np.arange(len(labels)), labels
        situation = selection.Situation(Pool(features), PoolModel(), *known)
        key = purpose_key(seed, "strategy")
        return selection.choose(STRATEGIES[strategy](), situation, count, key)[0]


def last_stages(block: Block) -> Block:
    """Wide ones are folded, with random signs, which nearly keeps their distances."""
    features = np.hstack([stages[-1] for stages in block.features])
    if features.shape[1] > _MOST_FEATURES:
        padded = np.pad(features, ((0, 0), (0, -features.shape[1] % _MOST_FEATURES)))
        signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), padded.shape[1])
        features = (padded * signs).reshape(len(padded), -1, _MOST_FEATURES).sum(1)
    return block._replace(features=features)
