"""Summaries of episode accuracies."""

import numpy as np

_HARD_SHARE = 0.03  # The hardest 30 of 1,000 episodes (Basu et al., 2021).
_RESAMPLES, _VALUES_AT_ONCE = 2000, 2**21

NO_EPISODES = {"episodes": 0, "hard_count": 0} | dict.fromkeys(
    ("accuracy", "ci95", "hard_accuracy", "loss", "high_loss_accuracy")
)
"""The fields of `summarise` for a cell that cannot be filled."""


def hard_count(episodes: int) -> int:
    return max(1, round(_HARD_SHARE * episodes))


def hard_accuracy(accuracies: np.ndarray) -> np.ndarray:
    """The mean of the lowest 3% along the last axis."""
    count = hard_count(accuracies.shape[-1])
    return np.sort(accuracies)[..., :count].mean(-1)


def half_width(values: np.ndarray) -> float:
    """Of the field's 95% interval: 1.96 population deviations over the root of the count."""
    return float(1.96 * values.std() / np.sqrt(len(values)))


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a proportion (Wilson, 1927), which holds for few trials too."""
    share, pull = successes / trials, 1.96**2 / trials
    margin = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    low, high = ((share + pull / 2 + sign * margin) / (1 + pull) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def summarise(accuracies: np.ndarray, losses: np.ndarray) -> dict[str, float]:
    count = hard_count(len(accuracies))
    return {
        "episodes": len(accuracies),
        "accuracy": float(accuracies.mean()),
        "ci95": half_width(accuracies),
        "hard_accuracy": float(hard_accuracy(accuracies)),
        "hard_count": count,
        "loss": float(losses.mean()),
        "high_loss_accuracy": float(accuracies[losses.argsort(kind="stable")[-count:]].mean()),
    }


def paired_differences(ours: np.ndarray, baseline: np.ndarray) -> dict[str, float]:
    """How the mean and the hard tail differ, with 95% intervals over episodes.

    Both arguments are [seeds, episodes], on the same episodes. Each model has its own hard tail,
    so the bootstrap draws episodes once for all, and selects every tail afresh.
    """

    def tail_difference(episodes: np.ndarray) -> np.ndarray:
        tails = (hard_accuracy(each[:, episodes]).mean(0) for each in (ours, baseline))
        return np.subtract(*tails)

    differences = ours.mean(0) - baseline.mean(0)
    count, random = len(differences), np.random.RandomState(0)  # Its stream is frozen.
    size = max(_VALUES_AT_ONCE // count, 1)
    sizes = (min(size, _RESAMPLES - done) for done in range(0, _RESAMPLES, size))
    resampled = [tail_difference(random.randint(count, size=(each, count))) for each in sizes]
    low, high = np.percentile(np.concatenate(resampled), [2.5, 97.5])
    mean, margin = float(differences.mean()), half_width(differences)
    return {
        "difference": mean,
        "difference_low": mean - margin,
        "difference_high": mean + margin,
        "hard_difference": float(tail_difference(np.arange(count))),
        "hard_difference_low": float(low),
        "hard_difference_high": float(high),
    }
