"""The common classifiers that score a list, each trained on its growing prefixes."""

import warnings
from collections.abc import Sequence

import numpy as np

JUDGES = ("own", "1nn", "svm", "logistic")
_SVM_COST, _SVM_GAMMA, _TESTS_AT_ONCE = 10, 0.02, 2000


def common_predictions(
    judge: str, known: np.ndarray, labels: np.ndarray, asked: np.ndarray, budgets: Sequence[int]
) -> np.ndarray:
    """[budgets, asked]: the answers of one of scikit-learn's classifiers."""
    # Slow to import, and not needed by the online protocol.
    from sklearn.dummy import DummyClassifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics.pairwise import rbf_kernel
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.svm import SVC

    def inputs(features: np.ndarray) -> np.ndarray:
        """One matrix product gives the SVM's kernel many times sooner than libsvm's own loop."""
        return rbf_kernel(features, known, _SVM_GAMMA) if judge == "svm" else features

    def columns(count: int) -> slice:
        return slice(count if judge == "svm" else None)

    def fitted(count: int) -> "SVC":
        classifier = {
            "1nn": KNeighborsClassifier(1, algorithm="brute"),
            "svm": SVC(C=_SVM_COST, kernel="precomputed"),
            "logistic": LogisticRegression(max_iter=100),
        }[judge]
        if len(set(labels[:count])) == 1:
            classifier = DummyClassifier()
        return classifier.fit(training[:count, columns(count)], labels[:count])

    training = inputs(known)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        judges = {count: fitted(count) for count in budgets}
    parts = (inputs(asked[i : i + _TESTS_AT_ONCE]) for i in range(0, len(asked), _TESTS_AT_ONCE))
    return np.hstack(
        [[each.predict(x[:, columns(n)]) for n, each in judges.items()] for x in parts]
    )
