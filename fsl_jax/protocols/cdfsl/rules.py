"""Why a cell is not comparable with the challenge's leaderboard."""

from ml_collections import ConfigDict

from fsl_jax.data.targets import TARGETS
from fsl_jax.protocols.cdfsl.cells import Cell
from fsl_jax.protocols.weights import OUTSIDE, Weights, unlabeled_name
from fsl_jax.reports.leaderboard import EPISODES, SHOTS

_SOURCE = "mini_imagenet"
SHAPE = 5, 15  # Ways, and queries a class.


def departures(config: ConfigDict, cell: Cell, weights: Weights | None) -> list[str]:
    """Empty if it is comparable. Any backbone, image size and schedule is within the rules."""
    return [
        *_of_training(config, cell, weights),
        *_of_data(config, cell),
        *_of_episodes(config, cell),
    ]


def _of_training(config: ConfigDict, cell: Cell, weights: Weights | None) -> list[str]:
    if not weights:
        return ["the backbone was never trained"]
    if OUTSIDE in weights.seen:
        return ["the backbone was pretrained on outside data, which puts it outside both tracks"]
    allowed = {_SOURCE}
    if config.protocol == "cdfsl_unlabeled":
        allowed.add(unlabeled_name(cell.target.name))
    if others := [name for name in weights.seen if name not in allowed]:
        return [f"the backbone was trained on {' and '.join(others)}, where only {_SOURCE} may be"]
    return [f"in training, {reason}" for reason in weights.departures]


def _of_data(config: ConfigDict, cell: Cell) -> list[str]:
    target, reasons = cell.target, []
    if not (official := TARGETS.get(target.name)):
        return ["it is not one of the four targets"]
    found = len(target.images.classes), len(target.images.images)
    if found != (official.classes, official.images):
        reasons.append(
            f"it has {found[0]} classes and {found[1]:,} images, not {official.classes} and "
            f"{official.images:,}"
        )
    if target.absent:
        reasons.append(
            f"{len(target.absent):,} listed images are absent, such as {target.absent[0]}"
        )
    if (
        target.unlabeled_count
        and config.eval.unlabeled.exclude_overlap
        and not official.read_others
    ):
        reasons.append("the unlabelled images are kept out of the episodes")
    return reasons + target.unlabeled_departures


def _of_episodes(config: ConfigDict, cell: Cell) -> list[str]:
    (ways, shots, queries), count, reasons = cell.shape, config.eval.episodes, []
    if cell.left_out:
        reasons.append("classes are left out")
    if (ways, queries) != SHAPE or shots not in SHOTS or config.eval.dirichlet:
        reasons.append("published episodes have 5 ways, 5, 20 or 50 shots, and 15 queries a class")
    if count != EPISODES:
        reasons.append(f"{count:,} episodes, not {EPISODES}")
    return reasons
