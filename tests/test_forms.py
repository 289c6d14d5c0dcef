"""The same images in every form, a user's tables and arrays, and what `prepare` says of them."""

import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fsl_jax
from fsl_jax import UserError
from fsl_jax.cli import main
from fsl_jax.data import catalog, splits
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import Location
from fsl_jax.data.sampling import EpisodeSampler, Shape, fingerprint
from tests import data_forms, toy_data


def images_of(dataset):
    """Real ones where there are any: Omniglot's own, and otherwise CIFAR-100's."""

    def images(name, number):
        if "FSL_JAX_TEST_DATA" not in os.environ:
            pixels = toy_data.pixels(name, 4, size=32)
            return pixels[..., :1].repeat(3, -1) if dataset == "omniglot" else pixels
        cifar = f"cifar_fs/**/{splits.official_classes('cifar_fs', 'val')[number]}"
        folder = f"omniglot/*/{name}" if dataset == "omniglot" else cifar
        files = sorted(Path(os.environ["FSL_JAX_TEST_DATA"]).glob(f"{folder}/*"))[:4]
        return np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])

    return {
        split: {
            name: images(name, 3 * i + j)
            for j, name in enumerate(splits.official_classes(dataset, split)[:3])
        }
        for i, split in enumerate(splits.SPLITS)
    }


def load(name, root, split="test", **location):
    decoding = Decoding(28, catalog.describe(name).channels)
    return catalog.load(name, split, Location(root, **location), decoding, root.parent / "cache")


def episodes(images):
    return EpisodeSampler(images, Shape(3, 1, 2), 0, "test").first(9).draw


@pytest.mark.parametrize(("dataset", "form"), data_forms.WRITERS)
def test_every_form_gives_the_same_images(dataset, form, tmp_path):
    (write, keeps_names), data = data_forms.WRITERS[dataset, form], images_of(dataset)
    write(tmp_path / "form", data, dataset)
    data_forms.class_folders(tmp_path / "plain", data, dataset)
    data_forms.torchmeta(tmp_path / "numbered", data, dataset)
    for split in splits.SPLITS:
        found, plain, numbered = (
            load(dataset, tmp_path / each, split) for each in ("form", "plain", "numbered")
        )
        np.testing.assert_array_equal(found.images, plain.images)
        assert list(found.classes) == list(plain.classes) and found.form
        same = plain if keeps_names else numbered
        assert fingerprint(found, episodes(found)) == fingerprint(same, episodes(same))


def test_classes_without_names_are_kept_apart_by_split(tmp_path):
    data = images_of("tiered_imagenet")
    data_forms.npz(root := tmp_path / "form", data, "")
    for split, classes in data.items():
        data_forms.dump(
            root / f"{split}_labels.pkl", {"labels": data_forms.interleaved(classes)[1]}
        )
    train, test = (load("tiered_imagenet", root, split) for split in ("train", "test"))
    assert test.class_sizes.tolist() == [4] * 3 and not set(train.classes) & set(test.classes)


@pytest.mark.parametrize(
    ("dataset", "form", "file"),
    [
        ("mini_imagenet", "metaoptnet", "miniImageNet_category_split_test.pickle"),
        ("mini_imagenet", "torchmeta", "test_data.hdf5"),
        ("mini_imagenet", "ravi", "test.csv"),
        ("tiered_imagenet", "npz", "test_images.npz"),
        ("cifar_fs", "cifar_100", "cifar-100-python/train"),
    ],
)
def test_a_bad_file_is_named(dataset, form, file, tmp_path):
    data_forms.WRITERS[dataset, form][0](root := tmp_path / "form", images_of(dataset), dataset)
    file, content = root / file, (root / file).read_bytes()
    cut = content[: content.rindex(b",") if form == "ravi" else len(content) // 2]
    for bad, message in ((cut, "truncated|cut short"), (b"<!DOCTYPE html>", "is a web page")):
        file.write_bytes(bad)
        with pytest.raises(UserError, match=f"{file}.*({message})"):
            load(dataset, root)
    file.unlink()
    with pytest.raises(UserError, match=f"{file} is missing"):
        load(dataset, root)


@pytest.mark.parametrize(
    "form", ["split_folders", "ravi", "metaoptnet", "learn2learn", "torchmeta"]
)
def test_splits_that_share_a_class_are_refused(form, tmp_path):
    data = images_of("mini_imagenet")
    data["train"] |= dict([shared := next(iter(data["test"].items()))])
    data_forms.WRITERS["mini_imagenet", form][0](tmp_path / "form", data, "mini_imagenet")
    with pytest.raises(UserError, match=f"train and test splits .*{shared[0]}"):
        load("mini_imagenet", tmp_path / "form")


def test_an_image_over_the_pixel_limit_is_named(tmp_path):
    toy_data.write_folders(tmp_path / "data/test", "ab", 1)
    Image.new("1", (14_000, 13_000)).save(tmp_path / "data/test/a/large.png")
    with pytest.raises(UserError, match=r"large\.png .* exceeds limit"):
        load("folder", tmp_path / "data")


LABELS = ["Ant", "bee, wild", "3", "Élan", "fly"]


@pytest.fixture
def table(tmp_path):
    toy_data.write_folders(tmp_path / "data/Pictures", LABELS, 4)
    rows = [f'Pictures/{x}/{i:02d}.png","{x}' for x in LABELS for i in range(4)]
    (file := tmp_path / "data/labels.csv").write_text('path,label\n"' + '"\n"'.join(rows) + '"\n')
    return file


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").replace("/", "\\"),
        lambda text: "My insects;\n\n" + text.replace('","', '";"').replace("h,l", "h;l") + ";\n",
        lambda text: text.upper().replace('"3"', '"3,0"'),
        lambda text: text.replace('"Pictures', '"C:\\Users\\me\\Pictures').replace("path", "File"),
        lambda text: text.partition("\n")[2],
    ],
)
def test_a_table_as_people_save_it_equals_the_folders(saved, table):
    table.write_bytes(saved(table.read_text()).encode())
    plain = load("folder", table.parent / "Pictures", "train")
    for root in (table, table.parent):
        assert load("folder", root, "train").digest == plain.digest and len(plain.classes) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Pictures/gnat/00.png,gnat", "line 22: there is no image Pictures/gnat/00.png"),
        ("Pictures/Ant/00.png,fly", "line 22: .* another label"),
        ("00.png,gnat", "line 22: 00.png may mean"),
        ("Pictures/Ant/00.png,", "line 22: .* is empty"),
        ("Pictures/Ant/00.png,Ant, red", "line 22: .* stray quote or separator"),
        ("Pictures/Ant/00.png,FLY", "line 22: the labels fly and FLY differ only in letter case"),
    ],
)
def test_a_doubtful_row_is_named(line, message, table):
    table.write_text(table.read_text() + line)
    with pytest.raises(UserError, match=message):
        load("folder", table)


def test_a_table_wins_over_folders_that_are_no_classes(tmp_path):
    toy_data.write_folders(root := tmp_path / "data", ["part1", "part2"], 2)
    rows = [
        'path,"size (w,h)",label,note',
        *(f"part{1 + i // 2}/0{i % 2}.png,9,{1.1 if i % 2 else '1.10'},x" for i in range(4)),
    ]
    (root / "labels.csv").write_text("\n".join(rows))
    assert list(load("folder", root, split_fractions=(0, 0, 1)).classes) == ["1.1", "1.10"]
    (root / "labels.csv").write_text("path,width\npart1/00.png,16\npart1/01.png,32")
    assert list(load("folder", root, split_fractions=(0, 0, 1)).classes) == ["part1", "part2"]
    with pytest.raises(UserError, match="no header with the columns path, label"):
        load("folder", root / "labels.csv")


def test_class_folders_are_read_whatever_lies_beside_them(tmp_path):
    for part in ("train", "test"):
        toy_data.write_folders(tmp_path / "data" / part, ["apple", "baby"], 2, part)
    (tmp_path / "data/val").mkdir()
    (tmp_path / "data/train.csv").write_text("id,fine_label\n1,2\n")
    assert load("cifar_fs", tmp_path / "data").class_sizes.tolist() == [4]


def test_a_table_may_give_the_splits(table):
    lines = ["Split,path,label", "Test,Pictures/Ant/00.png,a", "train,Pictures/fly/00.png,b"]
    table.write_text("\n".join(lines))
    assert load("folder", table).classes == {"a": ["00"]}
    table.write_text("\n".join([*lines, "train,Pictures/Ant/01.png,a"]))
    with pytest.raises(UserError, match="share 1 of their classes"):
        load("folder", table)


def test_arrays_run_as_their_folder_does(config, toy_folder, tmp_path):
    names = sorted(folder.name for folder in toy_folder.iterdir())
    images, labels = np.vstack([toy_data.pixels(x, 10) for x in names]), np.repeat(names, 10)
    config.train.steps, config.eval.shots = 0, (2,)
    (expected,) = fsl_jax.run(config, tmp_path).rows
    config.data.path = ""
    for pixels in (images, images / 255):
        (row,) = fsl_jax.run(config, tmp_path, arrays=(pixels, labels)).rows
        assert (row["loss"], row["data_form"]) == (expected["loss"], "arrays")
    for arrays, message in (
        ((images.transpose(0, 3, 1, 2), labels), "channels last"),
        ((images - 127.5, labels), "Undo any normalising"),
        ({"train": (images, labels), "test": (images, labels)}, "share 20"),
    ):
        with pytest.raises(UserError, match=message):
            fsl_jax.run(config, tmp_path, arrays=arrays)


def test_prepare_says_what_is_missing_and_writes_only_to_the_cache(tmp_path, capsys):
    data = images_of("mini_imagenet")
    data_forms.learn2learn(root := tmp_path / "mini_imagenet", data, "")
    before = {file: file.stat().st_mtime_ns for file in (root, *root.rglob("*"))}
    assert main(["prepare", "mini_imagenet", f"--data_dir={tmp_path}"]) == 0
    printed = capsys.readouterr().out
    assert all(x in printed for x in ("Ren's pickles", "3 of 64", "12 of 38,400", "61 train cl"))
    assert f"do not have 600 images: {next(iter(data['test']))} (4)" in printed
    assert before == {file: file.stat().st_mtime_ns for file in (root, *root.rglob("*"))}


def test_the_real_copies_are_complete(real_data):
    for name, complete in (
        ("cifar_fs", True),
        ("omniglot", True),
        ("mnist", True),
        ("isic", False),
    ):
        rows = fsl_jax.prepare(
            name, data_dir=real_data, image_size=32 if name == "isic" else 0
        ).rows
        assert {row["complete"] for row in rows} == {complete}


def test_a_full_disk_is_noticed_before_decoding(table, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(9, 9, 100))
    with pytest.raises(UserError, match="less free"):
        load("folder", table)


FILLER = """
import pickle, sys, time
from pathlib import Path
from fsl_jax.data import cache
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import Picture, Source
folder, seconds = Path(sys.argv[1]), float(sys.argv[2])
def pictures():
    with (folder / "fills").open("a") as log:
        log.write("x")
    time.sleep(seconds)
    return (Picture("", each) for each in pickle.loads((folder / "pixels").read_bytes()))
source = Source({"a": list("012")}, (), pictures)
print(cache.cached("toy", "test", source, Decoding(16, 3), folder).images.sum())
"""


def test_the_cache_survives_a_kill_and_two_fillers(tmp_path):
    def start(seconds):
        command = sys.executable, "-c", FILLER, tmp_path, str(seconds)
        return subprocess.Popen(command, stdout=subprocess.PIPE)

    (tmp_path / "pixels").write_bytes(pickle.dumps(pixels := toy_data.pixels("a", 3)))
    victim = start(600)
    while not (tmp_path / "fills").exists() or not (tmp_path / "fills").read_text():
        assert victim.poll() is None
        time.sleep(0.05)
    victim.kill()
    victim.communicate()
    sums = [int(each.communicate()[0]) for each in [start(1), start(1)]]
    assert sums == [pixels.sum()] * 2 and (tmp_path / "fills").read_text() == "xx"
