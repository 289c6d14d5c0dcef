"""Writes images, given as {split: {class: uint8 [n, height, width, 3]}}, in every form we read."""

import io
import pickle

import h5py
import numpy as np
from PIL import Image

from fsl_jax.data import splits
from tests import toy_data

WRITERS = {}


def form(*datasets, keeps_names=False):
    def register(write):
        WRITERS.update({(name, write.__name__): (write, keeps_names) for name in datasets})
        return write

    return register


def name_of(label, number):
    return f"{label.replace('/', '_')}{number + 1:08d}"


def save(file, pixels):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file, "PNG")


def dump(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps(content, 2))


def interleaved(classes):
    """The images, their labels and the classes' names, which are not in sorted order."""
    names = sorted(classes, reverse=True)
    rows = sorted((i, label) for label, x in enumerate(names) for i in range(len(classes[x])))
    return np.stack([classes[names[y]][i] for i, y in rows]), [y for _, y in rows], names


def each_image(data):
    for split, classes in data.items():
        for label, images in classes.items():
            yield from ((split, label, i, pixels) for i, pixels in enumerate(images))


@form("cifar_fs", "mini_imagenet", "tiered_imagenet", "omniglot", keeps_names=True)
def class_folders(root, data, dataset):
    for _, label, i, pixels in each_image(data):
        save(root / label / f"{name_of(label, i)}.png", pixels)


@form("cifar_fs", "mini_imagenet", "tiered_imagenet", keeps_names=True)
def split_folders(root, data, dataset):
    for split, classes in data.items():
        class_folders(root / "download/processed" / split, {split: classes}, dataset)


@form("tiered_imagenet", keeps_names=True)
def imagenet(root, data, dataset):
    class_folders(root / "ILSVRC/Data/CLS-LOC/train", data, dataset)
    for _, label, _, pixels in each_image(data):
        (root / "ILSVRC/Annotations/CLS-LOC/train" / label).mkdir(parents=True, exist_ok=True)
        save(root / "ILSVRC/Data/CLS-LOC/val" / label / "ILSVRC2012_val_1.JPEG", pixels)


def tables(root, data, header, row):
    for split, classes in data.items():
        lines = [row(label, i) for _, label, i, _ in each_image({split: classes})]
        (root / f"{split}.csv").write_text("\n".join([*header, *lines[::-1]]) + "\n")


@form("mini_imagenet", keeps_names=True)
def ravi(root, data, dataset, header=("filename,label",)):
    for _, label, i, pixels in each_image(data):
        save(root / "images" / f"{name_of(label, i)}.jpg", pixels)
    tables(root, data, header, lambda label, i: f"{name_of(label, i)}.jpg,{label}")


@form("tiered_imagenet", "cifar_fs", keeps_names=True)
def headerless(root, data, dataset):
    ravi(root, data, dataset, header=())


@form("mini_imagenet", keeps_names=True)
def ravi_with_imagenet(root, data, dataset):
    for _, label, i, pixels in each_image(data):  # 8, 9, 10: a sort as text would go wrong.
        save(root / "train" / label / f"{label}_{i + 8}.JPEG", pixels)
        save(root / "train" / label / f"{label}_9999.JPEG", 255 - pixels)
    tables(root, data, ["filename,label"], lambda label, i: f"{name_of(label, i)}.jpg,{label}")


@form("mini_imagenet", keeps_names=True)
def easyfsl(root, data, dataset):
    class_folders(root / "images", data, dataset)
    tables(root, data, ["class_name,image_name"], lambda x, i: f"{x},{name_of(x, i)}")


@form("cifar_fs", "mini_imagenet")
def metaoptnet(root, data, dataset):
    stem = "CIFAR_FS" if dataset == "cifar_fs" else "miniImageNet_category_split"
    for split, classes in data.items():
        images, labels, names = interleaved(classes)
        numbers = {name.encode(): 70 + i for i, name in enumerate(names)}
        content = {b"data": images, b"labels": [70 + x for x in labels], b"catname2label": numbers}
        if (dataset, split) == ("mini_imagenet", "train"):
            dump(root / f"{stem}_train_phase_val.pickle", content)
            split = "train_phase_train"
        dump(root / f"{stem}_{split}.pickle", content)


@form("mini_imagenet")
def learn2learn(root, data, dataset):
    dump(root / "mini-imagenet-bookkeeping-train.pkl", {})
    for split, classes in data.items():
        images, labels, names = interleaved(classes)
        rows = {x: np.flatnonzero(np.equal(labels, i)).tolist() for i, x in enumerate(names)}
        file = root / f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl"
        dump(file, {"image_data": images, "class_dict": rows})


@form("tiered_imagenet")
def ren(root, data, dataset):
    for split, classes in data.items():
        toy_data.write_tiered(root / "tiered-imagenet", split, classes)


@form("tiered_imagenet")
def npz(root, data, dataset):
    for split, classes in data.items():
        toy_data.write_tiered(root, split, classes)
        (root / f"{split}_images_png.pkl").unlink()
        np.savez(root / f"{split}_images.npz", images=interleaved(classes)[0][..., ::-1])


@form("omniglot")
def ren_turned(root, data, dataset):
    for split, classes in data.items():
        turned = {
            f"{name}_{turn}": np.rot90(255 - images[..., :1], turn + 1, (1, 2))
            for name, images in classes.items()
            for turn in range(4)
        }
        content = dict(zip(("images", "labels", "label_str"), interleaved(turned), strict=True))
        dump(root / f"{split}_vinyals_aug90.pkl", content)


@form("cifar_fs", keeps_names=True)
def cifar_100(root, data, dataset):
    fine = sorted(x for split in splits.SPLITS for x in splits.official_classes(dataset, split))
    dump(root / "cifar-100-python/meta", {"fine_label_names": fine})
    rows = list(each_image(data))[::-1]
    for part, own in (("train", rows[::2]), ("test", rows[1::2])):
        content = {
            "data": np.stack([pixels.transpose(2, 0, 1).ravel() for *_, pixels in own]),
            "fine_labels": [fine.index(label) for _, label, _, _ in own],
            "filenames": [f"{name_of(label, i)}.png".encode() for _, label, i, _ in own],
        }
        dump(root / "cifar-100-python" / part, content)


@form("cifar_fs", "mini_imagenet", "tiered_imagenet", "omniglot")
def torchmeta(root, data, dataset):
    descriptions = {name: text for text, name in splits.tiered_wordnet_ids().items()}
    root.mkdir(parents=True)
    for split, classes in data.items():
        name = f"{split}_data.hdf5" if "imagenet" in dataset else "data.hdf5"
        with h5py.File(root / name, "a") as file:
            for label, images in classes.items():
                if dataset == "omniglot":
                    file[f"images_background/{label}"] = 255 - images[..., 0]
                elif dataset != "tiered_imagenet":
                    file[f"datasets/{label}"] = images
                else:
                    path, kind = f"datasets/{descriptions[label]}", h5py.vlen_dtype(np.uint8)
                    rows = file.create_dataset(path, (len(images),), kind)
                    for i, pixels in enumerate(images):
                        Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
                        rows[i] = np.frombuffer(stream.getvalue(), np.uint8)
