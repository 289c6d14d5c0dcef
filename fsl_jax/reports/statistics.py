"""Summaries of episode accuracies."""

import numpy as np

_HARD_SHARE = 0.03  # The hardest 30 of 1,000 episodes (Basu et al., 2021).


def summarise(accuracies: np.ndarray) -> dict[str, float]:
    """The mean, the half-width of its 95% interval, and the mean of the lowest 3%.

    The interval is the field's: 1.96 population standard deviations over the root of the count.
    """
    count = len(accuracies)
    hard_count = max(1, round(_HARD_SHARE * count))
    return {
        "episodes": count,
        "accuracy": float(accuracies.mean()),
        "ci95": float(1.96 * accuracies.std() / np.sqrt(count)),
        "hard_accuracy": float(np.sort(accuracies)[:hard_count].mean()),
        "hard_count": hard_count,
    }
