"""The data sets by name: how each is read, and what its official copy holds."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fsl_jax.data import cache, forms, glyphs, own, splits, targets, tfds
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import ImageSet, Location, NoImagesError, Source
from fsl_jax.errors import look_up, require

BUILT_IN = "glyphs", "digits"
FETCHED = {
    "mnist": "tfds:mnist",
    "omniglot": "tfds:omniglot",
    "cifar_fs": "tfds:cifar100",
    "eurosat": "tfds:eurosat/rgb",
}
"""What `fsl-jax prepare` gets when there is no local copy."""


class Benchmark(NamedTuple):
    """The published form: the image side, and the images in the train, val and test splits."""

    image_size: int
    images: tuple[int, int, int]


class Dataset(NamedTuple):
    """A row of the catalog.

    Attributes:
        read: Lists a split.
        guidance: Where to get it and which layouts are read; empty if it needs no files.
        benchmark: None where there are no published results to compare with.
        channels: 1 for grey, 3 for colour.
        invert: Make the strokes white on black.
        rotate: Add each class's quarter turns as new classes.
        note: Printed with results.
        first_size: The side to which CD-FSL squashes its images before all else; 0 for none.
        from_imagenet: Whether published backbones have been trained on its test classes.
    """

    read: Callable[[Location, str], Source]
    guidance: str = ""
    benchmark: Benchmark | None = None
    channels: int = 3
    invert: bool = False
    rotate: bool = False
    note: str = ""
    first_size: int = 0
    from_imagenet: bool = False


def _benchmark(name: str, location: Location, split: str) -> Source:
    return forms.read(name, location.root, split)


def _target(name: str, location: Location, split: str) -> Source:
    require(
        split == "test",
        f"{name} is a CD-FSL target, which has only test classes. Name it in eval.datasets.",
    )
    return targets.TARGETS[name].read(location.root)


DATASETS = {
    "omniglot": Dataset(
        functools.partial(_benchmark, "omniglot"),
        "Get images_background.zip and images_evaluation.zip from "
        "https://github.com/brendenlake/omniglot and unpack both there. Layouts: "
        "images_background/ and images_evaluation/, each with <alphabet>/characterNN/*.png, or "
        "the alphabets together in one folder; torchmeta's data.hdf5; or Ren's pickles.",
        Benchmark(28, (20_560, 3_440, 8_460)),
        channels=1,
        invert=True,
        rotate=True,
    ),
    "cifar_fs": Dataset(
        functools.partial(_benchmark, "cifar_fs"),
        "Get cifar-100-python.tar.gz from https://www.cs.toronto.edu/~kriz/cifar.html and unpack "
        "it there. Layouts: that; folders with CIFAR-100's fine class names; "
        "CIFAR_FS_{train,val,test}.pickle; or torchmeta's data.hdf5.",
        Benchmark(32, (38_400, 9_600, 12_000)),
    ),
    "mini_imagenet": Dataset(
        functools.partial(_benchmark, "mini_imagenet"),
        "Get mini-imagenet-cache-{train,validation,test}.pkl from learn2learn's mirror, Zenodo "
        "record 7978538, and put them there. Layouts: those; MetaOptNet's pickles; torchmeta's "
        "HDF5; <WordNet id>/*.jpg, alone or under train/, val/ and test/; or Ravi's "
        "{train,val,test}.csv with images/ or with ImageNet's train/.",
        Benchmark(84, (38_400, 9_600, 12_000)),
        from_imagenet=True,
    ),
    "tiered_imagenet": Dataset(
        functools.partial(_benchmark, "tiered_imagenet"),
        "Get it from https://github.com/renmengye/few-shot-ssl-public, or from learn2learn's "
        "mirror, Zenodo record 7978538. Layouts: {train,val,test}_images_png.pkl with "
        "{train,val,test}_labels.pkl; the same with _images.npz; torchmeta's HDF5; ImageNet's "
        "train/; or <WordNet id>/*.jpg, alone or under train/, val/ and test/.",
        Benchmark(84, (448_695, 124_261, 206_209)),
        from_imagenet=True,
    ),
    **{
        name: Dataset(functools.partial(_target, name), each.guidance, first_size=each.first_size)
        for name, each in targets.TARGETS.items()
    },
    "folder": Dataset(
        own.read,
        "Layouts: <class>/*.jpg, which data.split_fractions splits by class, or the same under "
        "train/, val/ and test/; or a CSV file with the columns path and label.",
    ),
    "glyphs": Dataset(
        lambda _, split: glyphs.read_glyphs(split),
        channels=1,
        note="generated data: distorted characters from matplotlib's fonts",
    ),
    "digits": Dataset(
        lambda _, split: glyphs.read_digits(split),
        channels=1,
        note="real data: scikit-learn's handwritten digits",
    ),
}


def describe(name: str) -> Dataset:
    if name.startswith(tfds.PREFIX):
        require(
            re.fullmatch(r"tfds:\w+(/[\w.=-]+)?(:[\d.]+)?", name),
            f"'{name}' is not of the form tfds:NAME, with an optional /CONFIG and :VERSION.",
        )
        return Dataset(functools.partial(tfds.read, name))
    return look_up("data set", name, DATASETS)


def find(name: str, split: str, location: Location) -> Source:
    """Lists one split, and decodes nothing."""
    dataset, root = describe(name), location.root
    is_there = root.is_dir() or (
        name == "folder" and (root.exists() or location.arrays is not None)
    )
    fetch = f"Run `fsl-jax prepare {name}` to download it. Or put" if name in FETCHED else "Put"
    require(
        is_there or not dataset.guidance,
        f"There is no folder {root} for the data set {name}. {fetch} it there, or name its place "
        f"with --data_dir or --config.{location.setting}. {dataset.guidance}",
    )
    source = dataset.read(location, split)
    if not any(source.classes.values()):
        place = f" in {root}" if dataset.guidance and location.arrays is None else ""
        advice = " To train without validation, set train.validation_episodes=0." * (split == "val")
        raise NoImagesError(f"Found no {split} images of {name}{place}.{advice} {dataset.guidance}")
    return source


def load(
    name: str, split: str, location: Location, decoding: Decoding, cache_dir: Path
) -> ImageSet:
    """One split, decoded on first use and mapped from then on."""
    dataset, source = describe(name), find(name, split, location)
    images = cache.cached(name, split, source, decoding._replace(invert=dataset.invert), cache_dir)
    return images.with_rotations() if dataset.rotate else images


def departures(images: ImageSet) -> list[str]:
    """How a split differs from the published benchmark's."""
    benchmark, size = describe(images.name).benchmark, images.images.shape[1]
    if benchmark and size != benchmark.image_size:
        return [*content_departures(images), f"images are {size} px, not {benchmark.image_size}"]
    return content_departures(images)


def content_departures(images: ImageSet) -> list[str]:
    """The same, whatever the size of the images."""
    found, official = counts(images), official_counts(images.name, images.split)
    if not official:
        return ["it is not a published benchmark"]
    if found != official:
        return [
            f"the {images.split} split has {found[0]} classes and {found[1]:,} images, "
            f"not {official[0]} and {official[1]:,}"
        ]
    # Some forms have no names, and then only the counts can be checked.
    names = {name.partition("/rot")[0] for name in images.classes}
    others = (splits.official_classes(images.name, x) for x in splits.SPLITS if x != images.split)
    strays = names & {name for each in others for name in each}
    return [f"{len(strays)} {images.split} classes belong to other splits"] * bool(strays)


def is_complete(images: ImageSet) -> bool | None:
    """None where there is no official copy to compare with."""
    return not content_departures(images) if describe(images.name).benchmark else None


def counts(images: ImageSet) -> tuple[int, int]:
    """Of classes and images, without their quarter turns."""
    copies = 4 if describe(images.name).rotate else 1
    return len(images.classes) // copies, len(images.images) // copies


def official_counts(name: str, split: str) -> tuple[int, int] | None:
    if not (benchmark := describe(name).benchmark):
        return None
    return len(splits.official_classes(name, split)), benchmark.images[splits.SPLITS.index(split)]
