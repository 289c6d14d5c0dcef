"""Which classes belong to training, validation and test."""

import functools
import hashlib
import itertools
import tomllib
from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from typing import Any

from fsl_jax.errors import require

SPLITS = ("train", "val", "test")
SPELLINGS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def official_classes(dataset: str, split: str) -> list[str]:
    classes = _table(dataset)[split]
    if dataset != "omniglot":
        return list(classes)
    return [
        f"{alphabet}/character{number:02d}"
        for alphabet, (first, last) in classes.items()
        for number in range(first, last + 1)
    ]


def tiered_wordnet_ids() -> dict[str, str]:
    """Maps the descriptions by which Ren's files name classes to WordNet ids."""
    splits = _table("tiered_imagenet").values()
    return {description: name for split in splits for name, description in split.items()}


def seeded_split(
    classes: Collection[str], fractions: Sequence[float], seed: int
) -> dict[str, list[str]]:
    """Deals classes to the three splits in an order that only their names and the seed decide."""
    order = sorted(classes, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    bounds = [round(total * len(order)) for total in itertools.accumulate(fractions, initial=0)]
    return {split: order[bounds[i] : bounds[i + 1]] for i, split in enumerate(SPLITS)}


def require_disjoint(classes: Mapping[str, Collection[str]], where: object, mend: str) -> None:
    for first, second in itertools.combinations(classes, 2):
        seen = {name.casefold() for name in classes[first]}
        shared = sorted(name for name in classes[second] if name.casefold() in seen)
        require(
            not shared,
            f"The {first} and {second} splits of {where} share {len(shared)} of their classes "
            f"({', '.join(shared[:3])}), and few-shot splits must share none. {mend}",
        )


@functools.cache
def _table(dataset: str) -> dict[str, Any]:
    file = resources.files("fsl_jax.data") / "class_splits" / f"{dataset}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))
