"""Our features of real photographs against timm's and transformers'. It downloads five models."""

import os
import subprocess
from importlib import resources

import jax
import numpy as np
import pytest

from fsl_jax.backbones import BACKBONES, published
from fsl_jax.data.decoding import Decoding
from fsl_jax.data.image_set import Picture

PHOTOGRAPHS = [
    str(resources.files("sklearn.datasets.images") / f"{x}.jpg") for x in ("china", "flower")
]


@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
        "timm/vit_small_patch16_224.dino",
        "facebook/dinov2-small",
        "facebook/dinov2-base",
    ],
)
def test_features(name, tmp_path):
    model = published.read(published.download(name))
    command = os.environ["PEER_PYTHON"], "-m", "benchmarks.peer_features", name, tmp_path / "x.npy"
    subprocess.run([*command, *PHOTOGRAPHS], check=True)
    decode = Decoding(model.size, 3, zoom=model.zoom, library=model.library)
    images = np.stack([decode(Picture(file, file)) for file in PHOTOGRAPHS]) / np.float32(255)
    ours = jax.jit(BACKBONES[model.name](**model.options).apply)(model.collections, images)
    theirs = np.load(tmp_path / "x.npy")
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    print(f" {errors.max():.0e}", end="")
    assert errors.max() < 1e-3
