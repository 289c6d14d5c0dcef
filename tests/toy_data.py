"""Small data sets whose classes are noisy copies of a random pattern."""

import io
import pickle
import zlib

import numpy as np
from PIL import Image

from fsl_jax.data.image_set import ImageSet
from fsl_jax.data.splits import tiered_wordnet_ids


def pixels(name, count, size=16, noise=60):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    pattern = np.kron(random.uniform(64, 192, (4, 4, 3)), np.ones((size // 4, size // 4, 1)))
    return (pattern + random.normal(0, noise, (count, *pattern.shape))).clip(0, 255).astype("uint8")


def image_set(sizes, noise=60, prefix="class"):
    classes = {f"{prefix}{i:02d}": [f"{j:02d}" for j in range(n)] for i, n in enumerate(sizes)}
    images = [pixels(name, len(members), noise=noise) for name, members in classes.items()]
    return ImageSet("toy", "test", np.concatenate(images), classes, "digest")


def write_folders(root, names, count, prefix=""):
    for name in names:
        (root / name).mkdir(parents=True, exist_ok=True)
        for i, image in enumerate(pixels(name, count)):
            Image.fromarray(image).save(root / name / f"{prefix}{i:02d}.png")


def write_tiered(root, split, images_by_id, protocol=2):
    """Ren's two pickles, with the classes interleaved and numbered in reverse."""
    descriptions = {name: text for text, name in tiered_wordnet_ids().items()}
    names = sorted(images_by_id, reverse=True)
    rows = sorted(
        (i, label) for label, name in enumerate(names) for i in range(len(images_by_id[name]))
    )
    encoded = []
    for i, label in rows:
        Image.fromarray(images_by_id[names[label]][i]).save(stream := io.BytesIO(), "PNG")
        encoded.append(np.frombuffer(stream.getvalue(), np.uint8).reshape(-1, 1))
    labels = {
        "label_specific": np.array([label for _, label in rows], np.int32),
        "label_specific_str": [descriptions.get(name, name) for name in names],
    }
    root.mkdir(parents=True, exist_ok=True)
    (root / f"{split}_images_png.pkl").write_bytes(pickle.dumps(encoded, protocol))
    (root / f"{split}_labels.pkl").write_bytes(pickle.dumps(labels, protocol))


LESIONS = ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
FINDINGS = ["Atelectasis", "Cardiomegaly", "Effusion", "Infiltration", "Mass", "Nodule"]


def write_targets(root, count=8):
    """CD-FSL's targets as downloaded, with `count` images a class; ISIC's DF has half as many."""
    crops = ["Apple___healthy", "Apple___scab", "Pepper,_bell___healthy", "Corn_(maize)___rust"]
    write_folders(root / "cropdiseases/dataset/train", [*crops, "Grape___rot"], count, "a leaf ")
    write_folders(root / "cropdiseases/dataset/test", crops, 1, "unused")
    land = ["Forest", "Highway", "Pasture", "River", "SeaLake"]
    write_folders(root / "eurosat/2750", land, count)

    lines = [",".join(["image", *LESIONS])]
    (folder := root / "isic/ISIC2018_Task3_Training_Input").mkdir(parents=True)
    for label in LESIONS:
        for image in pixels(label, count // 2 if label == "DF" else count):
            Image.fromarray(image).save(folder / f"ISIC_{len(lines):07d}.jpg")
            marks = [str(float(label == each)) for each in LESIONS]
            lines.append(",".join([f"ISIC_{len(lines):07d}", *marks]))
    (folder := root / "isic/ISIC2018_Task3_Training_GroundTruth").mkdir()
    (folder / "ISIC2018_Task3_Training_GroundTruth.csv").write_text("\n".join(lines) + "\n")

    lines = ["Image Index,Finding Labels,Follow-up #"]
    for label in [*FINDINGS, "No Finding", "Pneumonia", "Mass|Nodule"]:
        for image in pixels(label, count):
            folder = root / f"chestx/images_{len(lines) % 12 + 1:03d}/images"
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(folder / f"{len(lines):08d}_000.png")
            lines.append(f"{len(lines):08d}_000.png,{label},0")
    (root / "chestx/Data_Entry_2017.csv").write_text("\n".join(lines) + "\n")
