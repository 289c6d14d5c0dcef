"""Measures `predict`'s calibration and `suggest`'s gain on folders of labelled pictures.

python -m benchmarks.pictures DIR/eurosat/2750 [more class-folder roots ...]
"""

import sys

import jax
import numpy as np

from benchmarks.processes import print_row
from fsl_jax.learners.base import Queries, Support
from fsl_jax.protocols.pictures import DEFAULT_WEIGHTS
from fsl_jax.protocols.pictures.reading import Reader, find_examples
from fsl_jax.protocols.pictures.suggestion import choose_rows, last_stages
from fsl_jax.reports.statistics import half_width

SEEDS, BINS, BATCH = range(10), 10, 20


def measure(folder: str, reader: Reader) -> None:
    examples = reader.examples(find_examples(folder)[0])
    labels, features, ways = examples.labels, examples.pictures.features, len(examples.classes)

    @jax.jit
    def probabilities(features: object, rows: jax.Array) -> jax.Array:
        inputs, given = jax.tree.map(lambda x: x[rows], (features, jax.numpy.asarray(labels)))
        support, key = Support(inputs, given, rows >= 0, ways), jax.random.key(0)
        fit = reader.learner.adapt({}, support, key)
        answers = reader.learner.predict({}, fit, Queries(features, labels >= 0), key)
        return jax.nn.softmax(answers, where=support.one_hot.any(0))

    def tested(rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        answers = np.asarray(probabilities(features, rows))[others]
        return answers.max(1), answers.argmax(1) == labels[others]

    for shots in (1, 5, 20):
        draws = []
        for seed in SEEDS:
            order = np.random.default_rng(seed).permutation(len(labels))
            rows = np.hstack([order[labels[order] == label][:shots] for label in range(ways)])
            confidence, correct = tested(rows, np.setdiff1d(order, rows))
            bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
            error = np.abs(np.bincount(bins, confidence - correct)).sum() / len(bins)
            draws.append((correct.mean(), confidence.mean(), error))
        print_row(folder, f"{shots}-shot", *(f"{100 * x:.1f}" for x in np.mean(draws, 0)))

    pooled, scores = last_stages(examples.pictures).features, []
    for seed in SEEDS:
        pool, others = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
        rows = pool[:0]
        for _ in range(3):
            order = np.r_[rows, pool[~np.isin(pool, rows)]]
            known = np.unique(labels[rows], return_inverse=True)[1]
            rows = np.r_[rows, order[choose_rows(pooled[order], known, BATCH, "auto", seed)]]
            scores.append([tested(each, others)[1].mean() for each in (rows, pool[: len(rows)])])
    for step, (ours, random) in enumerate(100 * np.reshape(scores, (-1, 3, 2)).transpose(1, 2, 0)):
        gain = f"{(ours - random).mean():+.1f} ± {half_width(ours - random):.1f}"
        count = f"{BATCH * (step + 1)} labels"
        print_row(folder, count, f"{ours.mean():.1f}", f"{random.mean():.1f}", gain)


if __name__ == "__main__":
    print("Shots: accuracy, mean confidence, calibration error. Labels: suggested, random, gain.")
    shared = Reader(DEFAULT_WEIGHTS, "", None)
    for each in sys.argv[1:]:
        measure(each, shared)
