"""Published weights, from small folders in timm's format. `make parity` has the real models."""

import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scipy.special import erf, softmax

import fsl_jax
from fsl_jax import UserError
from fsl_jax.backbones import ResNet50, VisionTransformer, published
from fsl_jax.backbones.vit import bicubic_weights
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import Picture
from fsl_jax.data.splits import official_classes
from fsl_jax.protocols.weights import find_weights, load_weights
from tests import toy_data

PREPROCESSING = {"input_size": [3, 16, 16], "crop_pct": 0.8, "mean": [0.5] * 3, "std": [0.4] * 3}


@pytest.fixture(scope="module")
def tensors():
    shapes = {"patch_embed.proj": (128, 3, 8, 8), "norm": (128,)}
    for i in range(2):
        layers = {"norm1": (128,), "attn.qkv": (384, 128), "attn.proj": (128, 128), "norm2": (128,)}
        layers |= {"mlp.fc1": (512, 128), "mlp.fc2": (128, 512)}
        shapes |= {f"blocks.{i}.{name}": shape for name, shape in layers.items()}
    shapes = {
        f"{name}.{kind}": shape if kind == "weight" else shape[:1]
        for name, shape in shapes.items()
        for kind in ("weight", "bias")
    }
    shapes |= {"cls_token": (1, 1, 128), "pos_embed": (1, 5, 128)}
    random = np.random.default_rng(0)
    return {
        name: random.normal("norm" in name, 0.1, shape).astype("f")
        for name, shape in shapes.items()
    }


@pytest.fixture
def folder(tensors, tmp_path):
    (folder := tmp_path / "model").mkdir()
    save_file(tensors, folder / "model.safetensors")
    config = {"architecture": "vit_small_patch8_16", "pretrained_cfg": PREPROCESSING}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_a_transformer_computes_what_timm_describes(tensors, folder):
    def linear(name, x):
        return x @ tensors[f"{name}.weight"].reshape(-1, x.shape[-1]).T + tensors[f"{name}.bias"]

    def norm(name, x):
        standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return standard * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    image = np.random.default_rng(1).random((16, 16, 3))
    patches = [
        image[y : y + 8, x : x + 8].transpose(2, 0, 1).ravel() for y in (0, 8) for x in (0, 8)
    ]
    x = np.r_[tensors["cls_token"][0], linear("patch_embed.proj", (np.array(patches) - 0.5) / 0.4)]
    x += tensors["pos_embed"][0]
    for block in ("blocks.0", "blocks.1"):
        parts = np.split(linear(f"{block}.attn.qkv", norm(f"{block}.norm1", x)), 6, axis=1)
        heads = [softmax(parts[h] @ parts[2 + h].T / 8, 1) @ parts[4 + h] for h in range(2)]
        x += linear(f"{block}.attn.proj", np.hstack(heads))
        hidden = linear(f"{block}.mlp.fc1", norm(f"{block}.norm2", x))
        x += linear(f"{block}.mlp.fc2", hidden * (1 + erf(hidden / 2**0.5)) / 2)
    model = published.read(folder)
    actual = jax.jit(VisionTransformer(**model.options).apply)(model.collections, image[None])
    np.testing.assert_allclose(actual[0], norm("norm", x)[0], atol=1e-4)


def test_positions_are_resized_with_pytorchs_cubic():
    # Its taps halfway between two values are -3/32, 19/32, 19/32 and -3/32; edges repeat.
    np.testing.assert_allclose(32 * bicubic_weights(4, 2), [[16, 19, -3, 0], [0, -3, 19, 16]])
    np.testing.assert_array_equal(bicubic_weights(5, 5), np.eye(5))


def test_resnet50_has_its_published_size():
    variables = jax.eval_shape(ResNet50().init, jax.random.key(0), np.zeros((1, 32, 32, 3), "f"))
    assert sum(each.size for each in jax.tree.leaves(variables["params"])) == 23_508_032


def test_the_shorter_side_is_resized_and_the_centre_cropped():
    image = Image.fromarray(toy_data.pixels("any", 1, size=400)[0][:300])
    expected = np.asarray(image.resize((341, 256), Image.Resampling.BICUBIC))[16:240, 58:282]
    decoding = Decoding(224, 3, zoom=256 / 224, library="timm")
    np.testing.assert_array_equal(decoding(Picture("", image)), expected)


@pytest.mark.parametrize("learner", ["protonet", "maml"])
def test_it_trains_on_and_is_remembered(learner, folder, config, tmp_path):
    config.backbone.weights, config.learner.name = str(folder), learner
    config.data.image_size, config.eval.shots, config.resources.devices = 12, (2,), 1
    config.train.update(steps=1, validation_episodes=0)
    config.learner.maml.update(inner_steps=1, inner_rate=0.01)
    (row,) = fsl_jax.run(config, tmp_path / "run").rows
    weights = load_weights(tmp_path / "run")
    assert row["backbone"] == "vit" and (learner != "protonet" or row["accuracy"] > 0.6)
    assert weights.framing["zoom"] == 1.25 and "outside data" in weights.seen


def test_it_is_outside_the_tracks_and_overlaps_imagenet(folder, cdfsl_data, tmp_path):
    config = fsl_jax.load_config("cdfsl_finetune")
    config.backbone.weights, config.train.steps, config.data.image_size = str(folder), 0, 16
    config.learner.finetune.update(tune="last_block", epochs=1)
    config.eval.update(shots=(1,), queries=2, episodes=2, datasets=("chestx",))
    (row,) = fsl_jax.run(config, tmp_path / "a", data_dir=cdfsl_data).rows
    assert "outside both tracks" in row["reason"]
    toy_data.write_folders(
        tmp_path / "mini_imagenet", official_classes("mini_imagenet", "test")[:5], 3
    )
    config.protocol, config.learner.name, config.eval.datasets = "episodic", "protonet", ()
    (row,) = fsl_jax.run(config, tmp_path / "b", data_dir=tmp_path).rows
    assert "overlaps the test classes" in row["reason"]


def test_the_fast_experiment_runs(folder, cdfsl_data, tmp_path):
    config = fsl_jax.load_config("cdfsl_fast")
    second = shutil.copytree(folder, tmp_path / "second")
    config.backbone.weights, config.data.image_size = f"{folder}+{second}", 16
    config.eval.update(shots=(3,), queries=4, episodes=4, datasets=("eurosat",))
    (row,) = fsl_jax.run(config, tmp_path / "run", data_dir=cdfsl_data).rows
    assert row["transductive"] and row["accuracy"] > 0.7 and "outside" in row["reason"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", b"<html>", "is damaged"),
        ("config.json", b'{"architecture": "convnext_tiny"}', "is a convnext_tiny"),
        ("config.json", b'{"model_type": "dinov2"}', "no .*preprocessor_config.json"),
    ],
)
def test_a_bad_folder_is_named(file, content, message, folder):
    (folder / file).write_bytes(content)
    with pytest.raises(UserError, match=message):
        find_weights(str(folder))


def test_only_what_looks_like_a_model_is_asked_of_the_hub(folder, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(published, "download", lambda name: asked.append(name) or folder)
    monkeypatch.chdir(tmp_path)
    assert find_weights("someone/model").backbone["name"] == "vit"
    for mistyped in ("runs/mine", "/tmp/nothing/here", "./mine"):
        with pytest.raises(UserError, match="There is no"):
            find_weights(mistyped)
    assert asked == ["someone/model"]
