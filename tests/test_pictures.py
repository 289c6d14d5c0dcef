"""`predict` and `suggest`, and pictures as people have them."""

import csv
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

import fsl_jax
from fsl_jax.cli import main
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import Picture
from tests import toy_data

CLASSES = {"=cat": 1, "<b>dog": 3, "Ünï, 猫": 6}
PICTURE = toy_data.pixels("any", 1, noise=3)[0]


@pytest.fixture(scope="module")
def weights(toy_folder, tmp_path_factory):
    config = fsl_jax.default_config()
    config.data.update(path=str(toy_folder), image_size=16)
    config.backbone.conv4.width, config.resources.devices = 16, 1
    config.train.update(steps=30, shots=2, queries=2, validation_episodes=0)
    config.eval.update(ways=3, shots=(1,), queries=1, episodes=2)
    return fsl_jax.run(config, tmp_path_factory.mktemp("weights")).workdir


@pytest.fixture
def folders(tmp_path):
    for name, count in CLASSES.items():
        for i, pixels in enumerate(toy_data.pixels(name, count + 8, noise=15)):
            folder = tmp_path / ("support" if i < count else "query") / name
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{i}.PNG")
    return tmp_path / "support", tmp_path / "query"


def test_the_command_answers_what_it_can_and_names_the_rest(weights, folders, tmp_path, capsys):
    support, query = folders
    (query / ".DS_Store").write_bytes(b"\0")
    (query / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    page = Image.fromarray(PICTURE)
    page.save(query / "stack.tif", save_all=True, append_images=[page])
    flags = f"--support={support}", f"--query={query}", f"--output={tmp_path}/new/labels.csv"
    for _ in range(2):  # It replaces its own output.
        assert main(["predict", *flags, f"--weights={weights}"]) == 0
    printed = capsys.readouterr().out
    assert "broken.jpg" in printed and "stack of 2 pages" in printed and "9 of 9" in printed
    rows = list(csv.DictReader((tmp_path / "new/labels.csv").read_text().splitlines()))
    assert len(rows) == 24 and all(1 / 3 < float(row["confidence"]) <= 1 for row in rows)
    assert all(row["label"].lstrip("'") == Path(row["path"]).parent.name for row in rows)
    assert "'=cat" in {row["label"] for row in rows}
    sheet = (tmp_path / "new/labels.html").read_text()
    assert "&lt;b&gt;dog" in sheet and "<b>" not in sheet and sheet.count("<img") == 34


def test_an_answer_depends_on_the_other_pictures_only_by_option(weights, folders):
    support, query = folders
    for transductive in (False, True):
        every, some = (
            fsl_jax.predict(support, folder, weights=weights, transductive=transductive).rows()
            for folder in (query, query / "=cat")
        )
        assert all(row in every for row in some) != transductive


def test_copies_do_not_flatter_the_estimate(weights, folders, tmp_path):
    for i, pixels in enumerate(toy_data.pixels("noise", 12)):
        (folder := tmp_path / "noise" / str(i % 2)).mkdir(parents=True, exist_ok=True)
        for copy in "ab":
            Image.fromarray(pixels).save(folder / f"{i}{copy}.png")
    estimate = fsl_jax.predict(tmp_path / "noise", folders[1], weights=weights).estimate
    assert estimate.tried == 12 and estimate.correct < 10
    expected = binomtest(estimate.correct, 12).proportion_ci(method="wilson")
    np.testing.assert_allclose(estimate.interval, expected, atol=1e-4)


def test_suggestions_cover_the_classes_and_leave_out_what_is_labelled(weights, folders, tmp_path):
    support, pool = folders
    first = fsl_jax.suggest(pool, 3, tmp_path / "next.csv", weights=weights)
    assert {Path(path).parent.name for path in first.paths} == set(CLASSES)
    assert list(csv.DictReader((tmp_path / "next.csv").read_text().splitlines())) == first.rows()
    shutil.copytree(support, pool / "copies")
    rest = fsl_jax.suggest(pool, 24, support=support, weights=weights).paths
    assert len(set(rest)) == 24 and not any("copies" in path for path in rest)
    with pytest.raises(fsl_jax.UserError, match="only 24 different"):
        fsl_jax.suggest(pool, 25, support=support, weights=weights)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("predict --support=support/=cat --query=query", "two or more classes"),
        ("predict --support=support --query=nowhere", "no folder nowhere"),
        ("predict --support=support --query=query --output=mine.csv", "is not this command's"),
        ("predict --support=support --query=query --output=out.xlsx", "must be a .csv"),
        ("predict --support=support --query=query --weight=x", "Did you mean '--weights'"),
        ("suggest --pool=query --count=0", "between 1 and 24"),
        ("suggest --pool=query --count=2 --strategy=margin", "needs examples of two classes"),
    ],
)
def test_bad_input_is_named(flags, message, weights, folders, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.csv").write_text(mine := "path,label,confidence\n")
    command, *flags = flags.split()
    assert main([command, "--output=out.csv", f"--weights={weights}", *flags]) == 1
    assert message in capsys.readouterr().err and Path("mine.csv").read_text() == mine


def deep_png(file, pixels):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = b"IHDR" + struct.pack(">2I5B", 16, 16, 16, 2, 0, 0, 0)
    chunks = header, b"IDAT" + zlib.compress(rows), b"IEND"
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def deep_tiff(file, pixels, compression):
    content = pixels.astype("<u2").tobytes()
    content = zlib.compress(content) if compression == 8 else content
    tags = {256: 16, 257: 16, 258: 16, 259: compression, 262: 2, 273: 122, 277: 3, 278: 16}
    entries = (
        struct.pack("<2H2I", tag, 3, 1, x) for tag, x in (tags | {279: len(content)}).items()
    )
    file.write_bytes(b"II*\0\x08\0\0\0\x09\0" + b"".join(entries) + bytes(4) + content)


def decoded(file):
    return Decoding(16, 3)(Picture("x", file))


@pytest.mark.parametrize("gain", [1, 16, 4095 / 255, 256, 257])
def test_deep_copies_equal_their_original(gain, tmp_path):
    deep, file = np.rint(PICTURE * float(gain)).astype(np.uint16), tmp_path / "x"
    for kind in ("PNG", "TIFF"):
        Image.fromarray(deep[..., 0]).save(file, kind)
        np.testing.assert_array_equal(decoded(file)[..., 1], PICTURE[..., 0])
    for write in (deep_png, lambda *x: deep_tiff(*x, 1), lambda *x: deep_tiff(*x, 8)):
        write(file, deep)
        np.testing.assert_array_equal(decoded(file), PICTURE)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("CMYK", "TIFF", {}),
        ("CMYK", "JPEG", {"quality": 100}),
        ("P", "PNG", {}),
        ("RGBA", "WEBP", {"lossless": True}),
        ("RGB", "BMP", {}),
        ("RGB", "TIFF", {"save_all": True, "append_images": [Image.new("RGB", (4, 4))]}),
    ],
)
def test_other_modes_look_the_same(mode, kind, options, tmp_path):
    image = Image.fromarray(PICTURE).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(tmp_path / "x", kind, **options)
    np.testing.assert_allclose(decoded(tmp_path / "x").astype(int), PICTURE, atol=3)
