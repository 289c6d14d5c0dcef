"""Real TFDS code, on data sets built here or downloaded from a loopback server."""

import functools
import gzip
import http.server
import shutil
import struct
import threading

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.image_classification import eurosat, mnist, omniglot

import fsl_jax
from fsl_jax import UserError
from fsl_jax.data import idx, splits
from tests import data_forms, toy_data


@pytest.fixture(autouse=True)
def no_earlier_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "usual"))


@pytest.fixture
def server(tmp_path):
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{running.server_port}/"
        running.shutdown()


class Insects(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        names = sorted(folder.name for folder in self.source.iterdir())
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=names)}
        features["filename"] = tfds.features.Text()
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        files = sorted(self.source.glob("*/*"))
        return {
            "train": self._generate_examples(files[::2]),
            "test": self._generate_examples(files[1::2]),
        }

    def _generate_examples(self, files):
        for file in files:
            yield str(file), {"image": str(file), "label": file.parent.name, "filename": file.name}


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_it_gives_the_episodes_of_its_folder(file_format, config, toy_folder, tmp_path):
    for file in toy_folder.glob("*/*"):
        (folder := tmp_path / "jpeg" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(folder / f"{file.stem}.jpg")
    config.data.path, config.train.steps, config.eval.shots = str(tmp_path / "jpeg"), 0, (2,)
    (expected,) = fsl_jax.run(config, tmp_path / "a").rows
    config.data.update(name="tfds:insects", path="")
    with pytest.raises(UserError, match="Run `fsl-jax prepare tfds:insects`"):
        fsl_jax.run(config, tmp_path / "b", data_dir=tmp_path)
    Insects.source = tmp_path / "jpeg"
    Insects(data_dir=tmp_path / "usual", file_format=file_format).download_and_prepare()
    (row,) = fsl_jax.run(config, tmp_path / "b", data_dir=tmp_path).rows
    assert all(row[key] == expected[key] for key in ("fingerprint", "data_digest", "loss"))
    assert row["data_form"] == "TFDS"


def test_mnist_is_downloaded_and_keeps_its_order(server, tmp_path, monkeypatch):
    folder, address = server
    images, labels = toy_data.pixels("any", 40, size=28)[..., 0], np.uint8(np.arange(40) * 7 % 10)
    for split in ("train", "t10k"):
        for kind, array in (("images", images), ("labels", labels)):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            file = folder / f"{split}-{kind}-idx{array.ndim}-ubyte.gz"
            file.write_bytes(gzip.compress(header + array.tobytes()))
    monkeypatch.setattr(mnist.MNIST, "URL", address)
    monkeypatch.setattr(mnist, "_TRAIN_EXAMPLES", 40)
    monkeypatch.setattr(mnist, "_TEST_EXAMPLES", 40)
    inventory = fsl_jax.prepare("mnist", data_dir=tmp_path / "data", cache_dir=tmp_path)
    assert "40 of 60,000" in str(inventory) and not inventory.rows[0]["complete"]
    for split in ("train", "test"):
        np.testing.assert_equal(
            tuple(idx.read_split(tmp_path / "data/mnist", split)), (images, labels)
        )


def test_omniglot_is_downloaded_and_gets_its_names_back(server, tmp_path, monkeypatch):
    folder, address = server
    for number, name in enumerate(splits.official_classes("omniglot", "test")[:2], 1):
        for i, pixels in enumerate(toy_data.pixels(name, 20, size=108)):
            file = tmp_path / "plain/images_evaluation" / name / f"{number:04d}_{i + 1:02d}.png"
            data_forms.save(file, pixels[:105, :105])
    shutil.make_archive(folder / "all", "zip", tmp_path / "plain")
    monkeypatch.setattr(omniglot, "_DL_URLS", dict.fromkeys(omniglot._DL_URLS, f"{address}all.zip"))
    monkeypatch.setattr(omniglot, "_NUM_ALPHABETS", 1)
    monkeypatch.setattr(omniglot, "_NUM_CLASSES", 2)
    fsl_jax.prepare("omniglot", data_dir=tmp_path / "data", cache_dir=tmp_path)
    for file in (tmp_path / "plain/images_evaluation").rglob("*.png"):
        place = file.relative_to(tmp_path / "plain/images_evaluation")
        assert (tmp_path / "data/omniglot" / place).read_bytes() == file.read_bytes()


def test_eurosat_is_downloaded_as_it_was(server, tmp_path, monkeypatch):
    folder, address = server
    for name in ("Forest", "River"):
        (tmp_path / "plain/2750" / name).mkdir(parents=True)
        for i, pixels in enumerate(toy_data.pixels(name, 3, size=64)):
            Image.fromarray(pixels).save(tmp_path / "plain/2750" / name / f"{name}_{i}.jpg")
    shutil.make_archive(folder / "all", "zip", tmp_path / "plain")
    monkeypatch.setattr(eurosat.Eurosat.BUILDER_CONFIGS[0], "download_url", f"{address}all.zip")
    fetched, plain = (
        fsl_jax.prepare("eurosat", path=tmp_path / path, cache_dir=tmp_path, data_dir=tmp_path)
        for path in ("fetched", "plain")
    )
    assert fetched == plain
    files = [
        sorted(x.read_bytes() for x in (tmp_path / y).rglob("*.jpg")) for y in ("fetched", "plain")
    ]
    assert files[0] == files[1]


def test_cifar_is_downloaded(server, tmp_path, monkeypatch):
    folder, address = server
    fine = sorted(x for split in splits.SPLITS for x in splits.official_classes("cifar_fs", split))
    (plain := tmp_path / "plain/cifar-100-binary").mkdir(parents=True)
    (plain / "fine_label_names.txt").write_text("\n".join(fine))
    (plain / "coarse_label_names.txt").write_text("\n".join(map(str, range(20))))
    images = toy_data.pixels("any", 24, size=32)
    rows = [bytes([0, fine.index("baby")]) + x.transpose(2, 0, 1).tobytes() for x in images]
    (plain / "test.bin").write_bytes(b"".join(rows[:12]))
    (plain / "train.bin").write_bytes(b"".join(rows[12:]))
    shutil.make_archive(folder / "all", "gztar", plain.parent)
    kind = tfds.builder_cls("cifar100")
    info = kind._cifar_info.fget(kind)._replace(url=f"{address}all.tar.gz")
    monkeypatch.setattr(kind, "_cifar_info", info)
    fsl_jax.prepare("cifar_fs", data_dir=tmp_path / "data", cache_dir=tmp_path)
    files = sorted((tmp_path / "data/cifar_fs/baby").iterdir())
    np.testing.assert_array_equal([np.asarray(Image.open(file)) for file in files], images)


def test_a_failed_download_says_what_to_do_and_leaves_nothing(server, tmp_path, monkeypatch):
    monkeypatch.setattr(mnist.MNIST, "URL", server[1])
    with pytest.raises(UserError, match=r"could not prepare .* Or fill .*train-images"):
        fsl_jax.prepare("mnist", data_dir=tmp_path / "data", cache_dir=tmp_path)
    assert not (tmp_path / "data/mnist").exists()
