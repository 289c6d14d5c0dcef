"""The peers in active and online learning. Arguments: a peer's name, and an `.npz` of samples.

The online ones print JSON. Their input is formatted before the clock starts.
"""

import json
import sys

import numpy as np

from benchmarks.cases import measure


def vowpal_wabbit(features: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """It answers each example before it learns it, so one call does both."""
    from vowpalwabbit import Workspace

    lines = [
        f"{label + 1} |a " + " ".join(f"{i}:{value:.4f}" for i, value in enumerate(row))
        for row, label in zip(features, labels, strict=True)
    ]

    def mistakes() -> int:
        model, said = Workspace("--oaa 10 -q aa --loss_function logistic --quiet"), []
        for line in lines:
            model.learn(example := model.parse(line))
            said.append(example.get_multiclass_prediction() - 1)
            model.finish_example(example)
        return int((said != labels)[50:].sum())

    return measure(mistakes) | {"mistakes": mistakes()}


def river(features: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    from river.linear_model import SoftmaxRegression

    samples = [dict(enumerate(row)) for row in features.tolist()]

    def mistakes() -> int:
        model, said = SoftmaxRegression(), []
        for sample, label in zip(samples, labels.tolist(), strict=True):
            said.append(model.predict_one(sample))
            model.learn_one(sample, label)
        return int((np.array(said) != labels)[50:].sum())

    return measure(mistakes) | {"mistakes": mistakes()}


def scikit_activeml(features: np.ndarray, labels: np.ndarray) -> None:
    """Margin sampling with logistic regression on pixels, from 50 to 5,000 labels, 50 at a time."""
    from skactiveml.classifier import SklearnClassifier
    from skactiveml.pool import UncertaintySampling
    from sklearn.linear_model import LogisticRegression

    pixels = features.reshape(len(labels), -1) / np.float32(255)
    known = np.full(len(labels), np.nan)
    known[:50] = labels[:50]
    model = SklearnClassifier(LogisticRegression(max_iter=100), classes=range(10))
    strategy = UncertaintySampling("margin_sampling", random_state=0)
    for _ in range(99):
        rows = strategy.query(pixels, known, model, batch_size=50)
        known[rows] = labels[rows]


if __name__ == "__main__":
    peer = {"Vowpal Wabbit": vowpal_wabbit, "river": river, "scikit-activeml": scikit_activeml}
    print(json.dumps(peer[sys.argv[1]](**np.load(sys.argv[2]))))
