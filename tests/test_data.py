"""Readers, decoding and the cache."""

import os
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from fsl_jax.data import catalog, safe_pickle, splits
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import Location, Picture
from fsl_jax.errors import UserError
from tests import toy_data


@pytest.fixture
def load(tmp_path):
    def load(name, root=tmp_path / "data", split="test", size=16):
        channels = catalog.describe(name).channels
        return catalog.load(
            name, split, Location(root), Decoding(size, channels), tmp_path / "cache"
        )

    return load


@pytest.fixture
def root(tmp_path):
    toy_data.write_folders(tmp_path / "data" / "test", ["b", "a"], 3)
    return tmp_path / "data"


def test_class_folders_load_sorted_and_without_clutter(root, load):
    for clutter in ("a/._00.png", "a/notes.txt", "a/.thumbnails/00.png", "__MACOSX/a/00.png"):
        (root / "test" / clutter).parent.mkdir(parents=True, exist_ok=True)
        (root / "test" / clutter).write_text("not an image")
    (root / "test/a/01.png").rename(root / "test/a/01.PNG")
    (root / "test").rename(root / "Test")
    images = load("folder")
    assert images.identities == ["a/00", "a/01", "a/02", "b/00", "b/01", "b/02"]
    np.testing.assert_array_equal(
        images.images, np.concatenate([toy_data.pixels(name, 3) for name in "ab"])
    )


def test_a_plain_folder_is_split_by_class(toy_folder, load):
    parts = [set(load("folder", toy_folder, split).classes) for split in splits.SPLITS]
    assert list(map(len, parts)) == [12, 4, 4]
    assert len(set.union(*parts)) == 20


def test_splits_that_share_a_class_are_refused(root, load):
    toy_data.write_folders(root / "train", ["A", "c"], 3)
    with pytest.raises(UserError, match=r"train splits .* share 1 of their classes \(A\)"):
        load("folder")


def test_cifar_train_and_test_folders_are_merged_then_split_by_class(tmp_path, load):
    for part, count in (("train", 3), ("test", 2)):
        toy_data.write_folders(tmp_path / "data" / part, ["apple", "baby", "bed"], count, part)
    test = load("cifar_fs")
    assert dict(zip(test.classes, test.class_sizes, strict=True)) == {"baby": 5, "bed": 5}
    assert list(load("cifar_fs", split="train").classes) == ["apple"]
    assert catalog.departures(test) == [
        "the test split has 2 classes and 10 images, not 20 and 12,000",
        "images are 16 px, not 32",
    ]


def test_omniglot_is_inverted_and_each_turn_is_a_class(tmp_path, load):
    folder = tmp_path / "data/images_evaluation/Keble/character01"
    folder.mkdir(parents=True)
    ink = np.zeros((16, 16), bool)
    ink[:2, :5] = True
    Image.fromarray(~ink).save(folder / "1.png")
    images = load("omniglot")
    assert len(images.classes) == 4
    np.testing.assert_array_equal(
        images.images[..., 0], [255 * np.rot90(ink, turn) for turn in range(4)]
    )


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_rens_pickles_equal_the_same_images_in_folders(tmp_path, load, protocol):
    names = splits.official_classes("tiered_imagenet", "test")[:3]
    toy_data.write_folders(tmp_path / "folders", names, 4)
    toy_data.write_tiered(
        tmp_path / "data", "test", {name: toy_data.pixels(name, 4) for name in names}, protocol
    )
    pickled, plain = load("tiered_imagenet"), load("tiered_imagenet", tmp_path / "folders")
    assert list(pickled.classes) == names
    np.testing.assert_array_equal(pickled.images, plain.images)


def test_a_python_2_pickle_loads(tmp_path):
    (tmp_path / "old.pkl").write_bytes(
        b"\x80\x02}U\x01xcnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89U\x02\x89\x07tbs."
    )
    assert safe_pickle.load(tmp_path / "old.pkl")["x"].tolist() == [0x89, 7]


def test_a_pickle_that_names_a_function_is_refused_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "x.pkl").write_bytes(pickle.dumps([MakesFolder()]))
    with pytest.raises(UserError, match=r"refused: it names \w+\.mkdir"):
        safe_pickle.load(tmp_path / "x.pkl")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n<!DOCTYPE html>", "is a web page"),
        (pickle.dumps(np.arange(99))[:-40], "truncated"),
        (pickle.dumps(np.array([{}])), "an array of type object"),
        (pickle.dumps({"names": [1, 2]}), "does not hold what its name promises"),
    ],
)
def test_bad_label_files_are_named(tmp_path, load, content, message):
    toy_data.write_tiered(tmp_path / "data", "test", {"a": toy_data.pixels("a", 2)})
    (tmp_path / "data/test_labels.pkl").write_bytes(content)
    with pytest.raises(UserError, match=rf"test_labels\.pkl.*{message}"):
        load("tiered_imagenet")


@pytest.mark.parametrize("keep", [0, 5, 100])
def test_a_corrupt_image_is_named_and_nothing_is_cached(root, load, tmp_path, keep):
    file = root / "test/b/01.png"
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(UserError, match=f"Cannot decode {file}"):
        load("folder")
    assert not list((tmp_path / "cache").rglob("*.npy"))


def test_images_are_decoded_once_and_again_when_one_changes(root, load, monkeypatch):
    first = load("folder")
    with monkeypatch.context() as patch:
        patch.delattr(Decoding, "__call__")
        assert isinstance(load("folder").images, np.memmap)
    shutil.copy2(root / "test/b/00.png", root / "test/a/00.png")
    changed = load("folder")
    np.testing.assert_array_equal(changed.images[0], first.images[3])
    assert changed.digest != first.digest


def test_a_moved_data_set_keeps_its_digest(root, load, tmp_path):
    assert load("folder", shutil.copytree(root, tmp_path / "moved")).digest == load("folder").digest


def test_deep_transparent_and_turned_images_look_as_in_a_viewer(tmp_path):
    def decoded(image, **options):
        image.save(tmp_path / "x.png", **options)
        return Decoding(2, 1)(Picture("x", tmp_path / "x.png"))[..., 0].tolist()

    grey = np.array([[0, 50], [100, 200]], np.uint8)
    assert decoded(Image.fromarray(grey.astype(np.uint16) * 257)) == grey.tolist()
    assert decoded(Image.new("RGBA", (2, 2))) == [[255, 255], [255, 255]]
    exif = Image.Exif()
    exif[0x0112] = 3  # Upside down.
    assert decoded(Image.fromarray(grey), exif=exif) == grey[::-1, ::-1].tolist()


def test_generated_characters_are_split_apart_and_hold_no_digit(load):
    names = [name for split in splits.SPLITS for name in load("glyphs", split=split).classes]
    assert len(set(names)) == len(names) > 300
    assert not any(name[-1].isdigit() for name in names)
