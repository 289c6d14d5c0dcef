"""Prepares and trains on generated images at tieredImageNet's size. It needs 35 GB of disk.

python -m benchmarks.large_data SCRATCH_DIR
"""

import io
import os
import pickle
import re
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.processes import call, print_row
from fsl_jax.data import catalog, splits

NAME, DISTINCT, STEPS = "tiered_imagenet", 500, 25


def encoded(kind: str) -> list[bytes]:
    """Smooth colours with noise, whose PNG files are as large as photographs'."""
    random, files = np.random.default_rng(0), []
    for _ in range(DISTINCT):
        smooth = Image.fromarray(random.integers(0, 230, (9, 9, 3), np.uint8)).resize((84, 84))
        noisy = np.asarray(smooth).clip(0, 235) + random.integers(0, 20, (84, 84, 3), np.uint8)
        Image.fromarray(noisy).save(stream := io.BytesIO(), kind)
        files.append(stream.getvalue())
    return files


def labels(split: str, share: float) -> np.ndarray:
    classes, images = catalog.official_counts(NAME, split)
    return np.arange(round(share * images)) % classes


def write_folders(root: Path, share: float) -> None:
    (root / ".originals").mkdir(parents=True)
    for number, content in enumerate(encoded("JPEG")):
        (root / f".originals/{number}").write_bytes(content)
    for split in splits.SPLITS:
        names = splits.official_classes(NAME, split)
        for name in names:
            (root / split / name).mkdir(parents=True)
        for row, label in enumerate(labels(split, share)):
            file = f"{root}/{split}/{names[label]}/{names[label]}_{row}.jpg"
            os.link(f"{root}/.originals/{row % DISTINCT}", file)


def write_pickles(root: Path, share: float) -> None:
    """The training split alone, the largest file of any form."""
    root.mkdir(parents=True)
    files, rows = encoded("PNG"), labels("train", share)
    with (root / "train_images_png.pkl").open("wb") as stream:
        pickler = pickle.Pickler(stream, 4)
        pickler.fast = True  # Or it would write each image once, and refer to it thereafter.
        pickler.dump([np.frombuffer(files[i % DISTINCT], np.uint8) for i in range(len(rows))])
    (root / "train_labels.pkl").write_bytes(pickle.dumps({"labels": rows}))


def train(experiment: str, scratch: str, start: str) -> None:
    """Prints the seconds to the first batch, the share spent waiting, and the private memory."""
    import fsl_jax
    from fsl_jax.training import loop

    def timed(*arguments: object, make=loop.make_feeder):
        def feed(draws: Iterator) -> Iterator:
            batches, waits, memory = make(*arguments)(draws), [], 0
            for step in range(STEPS):
                before = time.time()
                batch = next(batches)
                waits.append((before, time.time()))
                status = Path("/proc/self/status").read_text()
                memory = max(memory, int(re.search(r"RssAnon:\s*(\d+)", status)[1]))
                if step < STEPS - 1:
                    yield batch
            steady = np.array(waits[5:])
            share = np.diff(steady).sum() / (steady[-1, 1] - steady[0, 0])
            print(f"{waits[0][1] - float(start):.1f} s, {share:.1%}, {memory / 1e6:.1f} GB", end="")
            sys.stdout.flush()
            os._exit(0)

        return feed

    loop.make_feeder = timed
    config = fsl_jax.load_config(experiment)
    fsl_jax.run(config, f"{scratch}/{experiment}", data_dir=scratch, cache_dir=f"{scratch}/cache")


def main(scratch: Path) -> None:
    scratch.mkdir(parents=True)
    for write, share in ((w, s) for w in (write_folders, write_pickles) for s in (0.1, 1)):
        write(scratch / NAME, share)
        size = sum(file.stat().st_size for file in (scratch / NAME).glob("*.pkl")) / 1e9
        flags = f"--data_dir={scratch}", f"--cache_dir={scratch}/cache"
        done = call(sys.executable, "-m", "fsl_jax", "prepare", NAME, *flags)
        print_row(
            write.__name__,
            share,
            f"{size:.1f} GB",
            f"{done.seconds:.0f} s",
            f"{done.peak_gb:.1f} GB",
        )
        if (write, share) == (write_folders, 1):
            for name in ("maml_tiered", "protonet_tiered", "maml_tiered"):
                arguments = "-m", "benchmarks.large_data", name, scratch, time.time()
                print_row(name, call(sys.executable, *arguments).output)
        shutil.rmtree(scratch / NAME)
        shutil.rmtree(scratch / "cache/images")


if __name__ == "__main__":
    train(*sys.argv[1:]) if len(sys.argv) > 2 else main(Path(sys.argv[1]))
