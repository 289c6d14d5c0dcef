"""`fsl-jax prepare`: fetches a data set if it can, decodes it, and says what is missing."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fsl_jax import remote, runtime
from fsl_jax.config.defaults import default_config
from fsl_jax.data import catalog, idx, splits, targets, tfds
from fsl_jax.data.image_set import ImageSet, Location, NoImagesError
from fsl_jax.errors import UserError, look_up, require
from fsl_jax.files import StrPath
from fsl_jax.protocols.cdfsl.cells import TargetData
from fsl_jax.protocols.inputs import Inputs
from fsl_jax.reports.tables import aligned

_NAMED = 8


@dataclasses.dataclass(frozen=True, repr=False)
class Inventory:
    """`rows` has each split's `form`, counts, `digest` and `complete`; `notes` what is missing."""

    rows: list[dict[str, Any]]
    notes: list[str]

    def __repr__(self) -> str:
        def count(row: dict[str, Any], key: str) -> str:
            official = row[f"official_{key}"]
            return f"{row[key]:,} of {official:,}" if official else f"{row[key]:,}"

        table = [
            {
                "Split": row["split"],
                "Form": row["form"],
                "Classes": count(row, "classes"),
                "Images": count(row, "images"),
                "Digest": row["digest"],
                "Complete": {True: "yes", False: "no", None: ""}[row["complete"]],
            }
            for row in self.rows
        ]
        return "\n".join([aligned(table), *self.notes])


def prepare(
    name: str,
    *,
    data_dir: StrPath = "data",
    path: StrPath | None = None,
    cache_dir: StrPath | None = None,
    image_size: int = 0,
) -> Inventory:
    """Fills the cache, and compares the counts with the official ones.

    If there is no local copy, it gets `mnist`, `omniglot`, `cifar_fs`, `eurosat` and any
    `tfds:<name>` through TFDS. Nothing else in fsl_jax downloads data.

    Args:
        name: The data set.
        data_dir, cache_dir: As in `run`.
        path: The data set's own place, if that is not `data_dir/name`.
        image_size: By default the benchmark's.
    """
    if not name.startswith(tfds.PREFIX):
        look_up("data set", name, catalog.DATASETS | {"mnist": None})
    require(not image_size or 8 <= image_size <= 1024, "The image size must be 8 to 1,024.")
    config = default_config()
    config.data.update(name=name, path=str(path or ""))
    inputs = Inputs(config, remote.path(data_dir), runtime.prepare(cache_dir))
    _fetch(name, location := inputs.location(name))
    if name == "mnist":
        return _of_mnist(location.root)
    benchmark = catalog.describe(name).benchmark
    usual = benchmark.image_size if benchmark else config.data.image_size
    config.data.image_size = image_size or (224 if name in targets.TARGETS else usual)
    return _of_target(name, inputs) if name in targets.TARGETS else _of_splits(name, inputs)


def _fetch(name: str, location: Location) -> None:
    if name.startswith(tfds.PREFIX):
        is_default = location.root == location.data_dir / name
        home = location.data_dir / "tensorflow_datasets" if is_default else location.root
        tfds.download(name, location, home)
    elif name in catalog.FETCHED and not (location.root.is_file() or any(location.root.glob("*"))):
        wanted = catalog.FETCHED[name]
        usual = dataclasses.replace(location, root=location.data_dir / wanted)
        try:
            prepared = tfds.download(wanted, usual, location.cache_dir / "downloads")
        except UserError as error:
            guidance = idx.GUIDANCE if name == "mnist" else catalog.describe(name).guidance
            raise UserError(f"{error} Or fill {location.root} yourself. {guidance}") from None
        tfds.install(
            prepared, tfds.write_idx if name == "mnist" else tfds.write_folders, location.root
        )


def _of_splits(name: str, inputs: Inputs) -> Inventory:
    rows, notes, absent = [], [], []
    for split in splits.SPLITS:
        try:
            images = inputs.load(name, split)
        except NoImagesError as error:
            absent.append(error)
            notes.append(f"There is no {split} split.")
            continue
        official = catalog.official_counts(name, split)
        is_complete = catalog.is_complete(images)
        rows.append(
            _row(split, images.form, catalog.counts(images), official, images.digest, is_complete)
        )
        notes += _missing(images) if is_complete is False else []
    if not rows:
        raise absent[-1]
    return Inventory(rows, notes)


def _missing(images: ImageSet) -> Iterator[str]:
    official = splits.official_classes(images.name, images.split)
    sizes = {name.removesuffix("/rot000"): len(each) for name, each in images.classes.items()}
    if not sizes.keys() & set(official):
        yield f"The {images.split} classes have no official names, so only their counts are known."
        return
    # tieredImageNet's classes differ in size.
    counts = catalog.official_counts(images.name, images.split)
    each, rest = divmod(counts[1], counts[0]) if counts else (0, 0)
    kinds = {
        "are missing": [name for name in official if name not in sizes],
        "are not official": [x for x in sizes.keys() - official if "/rot" not in x],
        f"do not have {each} images": [
            f"{name} ({sizes[name]})"
            for name in official
            if not rest and sizes.get(name, each) != each
        ],
    }
    for kind, names in kinds.items():
        if names:
            listed = ", ".join(sorted(names)[:_NAMED]) + ", ..." * (len(names) > _NAMED)
            yield f"{len(names):,} {images.split} classes {kind}: {listed}"


def _of_target(name: str, inputs: Inputs) -> Inventory:
    data, official = TargetData(name, inputs.config, inputs), targets.TARGETS[name]
    data.decode_all()
    images, counts = data.images, (official.classes, official.images)
    row = _row("test", images.form, catalog.counts(images), counts, images.digest, data.is_complete)
    absent = f"{len(data.absent):,} listed images are absent: {', '.join(data.absent[:_NAMED])}"
    return Inventory([row], [absent + ", ..." * (len(data.absent) > _NAMED)] * bool(data.absent))


def _of_mnist(root: Path) -> Inventory:
    rows = []
    for split, count in (("train", 60_000), ("test", 10_000)):
        part = idx.read_split(root, split)
        found = 0 if part.labels is None else len(set(part.labels)), len(part.images)
        is_official = part.digest == idx.MNIST_DIGESTS[split]
        rows.append(_row(split, "IDX files", found, (10, count), part.digest, is_official))
    others = [row["split"] for row in rows if not row["complete"]]
    return Inventory(rows, [f"The {split} images or labels are not MNIST's." for split in others])


def _row(
    split: str,
    form: str,
    found: tuple[int, int],
    official: tuple[int, int] | None,
    digest: str,
    complete: bool | None,
) -> dict[str, Any]:
    keys = "classes", "images", "official_classes", "official_images"
    counts = dict(zip(keys, (*found, *(official or (None, None))), strict=True))
    return {"split": split, "form": form, **counts, "digest": digest, "complete": complete}
