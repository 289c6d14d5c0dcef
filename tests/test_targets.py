"""The CD-FSL targets' readers, their unlabelled lists, and decoding on demand."""

import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from fsl_jax import UserError
from fsl_jax.data import cache, targets, unlabeled
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import Picture, Source
from fsl_jax.data.targets import TARGETS
from tests import toy_data

ISIC_TABLE = "isic/ISIC2018_Task3_Training_GroundTruth/ISIC2018_Task3_Training_GroundTruth.csv"


def sizes(source):
    return {label: len(names) for label, names in source.classes.items()}


def test_each_layout_is_read_with_the_benchmarks_filters(cdfsl_data):
    found = {name: sizes(each.read(cdfsl_data / name)) for name, each in TARGETS.items()}
    assert found["chestx"] == dict.fromkeys(toy_data.FINDINGS, 8)
    assert found["isic"] == dict.fromkeys(toy_data.LESIONS, 8) | {"DF": 4}
    assert list(found["cropdiseases"].values()) == list(found["eurosat"].values()) == [8] * 5


def test_chestx_reads_the_same_with_its_folders_merged(cdfsl_data, tmp_path):
    (tmp_path / "images").mkdir()
    shutil.copy(cdfsl_data / "chestx/Data_Entry_2017.csv", tmp_path)
    for file in cdfsl_data.glob("chestx/images_*/images/*"):
        shutil.copy(file, tmp_path / "images")
    read = TARGETS["chestx"].read
    assert read(tmp_path).classes == read(cdfsl_data / "chestx").classes
    (tmp_path / "images/00000003_000.png").unlink()
    assert read(tmp_path).absent == ["00000003_000"]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".0", ",0"),
        lambda text: "Ground truth,,\n\n" + text.lower().replace(",", "\t") + "\t\t\n",
        lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_a_table_reads_the_same_as_spreadsheets_save_it(resave, cdfsl_data, tmp_path):
    (tmp_path / "saved.csv").write_bytes(resave((cdfsl_data / ISIC_TABLE).read_text()).encode())
    assert targets.isic_labels(tmp_path / "saved.csv") == targets.isic_labels(
        cdfsl_data / ISIC_TABLE
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: "Sign in", "no header with the columns image, MEL"),
        (lambda text: text[:-12], "line 53: the row is cut short"),
        (lambda text: text.replace("0.0", "1.0", 1), "line 2: one class column must be 1"),
        (lambda text: text + "ISIC_0000001,0,1,0,0,0,0,0\n", "line 54: ISIC_0000001 has had"),
    ],
)
def test_a_bad_table_is_named(spoil, message, cdfsl_data, tmp_path):
    (tmp_path / "bad.csv").write_text(spoil((cdfsl_data / ISIC_TABLE).read_text()))
    with pytest.raises(UserError, match=message):
        targets.isic_labels(tmp_path / "bad.csv")


def test_a_list_tells_apart_equal_names_in_two_classes(cdfsl_data, tmp_path):
    target = TARGETS["cropdiseases"]
    source, file = target.read(cdfsl_data / "cropdiseases"), tmp_path / "list.txt"
    file.write_bytes(b'\xef\xbb\xbfMy list\r\n\r\n"pepper,_bell___healthy\\A leaf 01.PNG"\r\nx.jpg')
    rows, departures = unlabeled.select(target, source, file)
    assert rows.tolist() == [4 * 8 + 1]
    assert departures[:2] == [
        "1 unlabelled images are absent, such as x",
        "list.txt is not the official list",
    ]
    assert unlabeled.select(target, source, None).rows.tolist() == [*range(8), *range(32, 40)]


def test_the_benchmarks_resizing_is_a_squash_and_a_centre_crop():
    image = Image.fromarray(toy_data.pixels("any", 1, size=400)[0][:300])
    expected = np.asarray(image.resize((257, 257), Image.Resampling.BILINEAR))[16:240, 16:240]
    np.testing.assert_array_equal(Decoding(224, 3, zoom=1.15)(Picture("", image)), expected)


def test_only_the_images_that_are_read_are_decoded_and_only_once(cdfsl_data, tmp_path):
    source, decoded = TARGETS["eurosat"].read(cdfsl_data / "eurosat"), []

    class Counting(Decoding):
        def __call__(self, picture):
            decoded.append(picture.where)
            return super().__call__(picture)

    whole = cache.cached("eurosat", "test", source, Decoding(8, 3), tmp_path).images
    for rows in (np.array([[3, 39], [3, 7]]), np.array([7, 8])):
        images, _ = cache.on_demand("eurosat", "test", source, Counting(8, 3), tmp_path)
        np.testing.assert_array_equal(images.images[rows], whole[rows])
    assert len(decoded) == len(set(decoded)) == 4


@pytest.fixture(scope="module")
def whole_labels(real_data):
    folder = real_data / "labels"
    chestx = folder / "chestx/Data_Entry_2017_v2020.csv"
    isic = folder / "isic2018/ISIC2018_Task3_Training_GroundTruth.rebuilt.csv"
    return {
        "chestx": targets.chestx_labels(chestx),
        "no finding": targets.chestx_labels(chestx, [targets.NO_FINDING]),
        "isic": targets.isic_labels(isic),
    }


def test_the_whole_label_files_give_the_official_counts(whole_labels):
    chestx, isic = (Counter(whole_labels[name].values()) for name in ("chestx", "isic"))
    assert (chestx.total(), len(chestx)) == (25_848, 7) and chestx["Infiltration"] == 9_547
    assert (isic.total(), len(isic)) == (10_015, 7) and isic["NV"] == 6_705


@pytest.mark.parametrize("name", TARGETS)
def test_the_rules_give_the_official_lists(name, whole_labels, real_data):
    target = TARGETS[name]
    file = real_data / "labels/cdfsl-unsupervised-track" / target.list_name
    listed = unlabeled.read_list(file)
    assert len(listed) == target.unlabeled
    if name == "cropdiseases":  # Which of PlantVillage's images it has is not published.
        classes = {folder for folder, _ in listed}
        assert len(classes) == 12 and all(map(target.is_unlabeled, classes))
        found = target.read(real_data / name).classes
        assert all(target.is_unlabeled(label) == (label.lower() in classes) for label in found)
        return
    if name == "eurosat":
        labels = ("Forest", "River", "SeaLake")
        classes = {label: [f"{label}_{i}" for i in range(1, 3001)] for label in labels}
    else:
        classes = {}
        labels = whole_labels[name] | (whole_labels["no finding"] if name == "chestx" else {})
        for image, label in labels.items():
            classes.setdefault(label, []).append(image)
    by_list, by_rule = (unlabeled.select(target, Source(classes, 0, list), f) for f in (file, None))
    np.testing.assert_array_equal(by_list.rows, by_rule.rows)
    assert by_list.departures == by_rule.departures == []
