"""Pretrained weights as timm and transformers publish them: safetensors beside a `config.json`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsl_jax.backbones.layers import IMAGENET_DEVIATION, IMAGENET_MEAN
from fsl_jax.errors import UserError, require

HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w-][\w.-]*")
_FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]
_KNOWN = "timm's resnet18, resnet50 and plain ViTs, and transformers' DINOv2"

Tensors = Mapping[str, np.ndarray]
Tree = Any


class Published(NamedTuple):
    """A backbone's shipped `name`, its `options` and Linen `collections`, and its preprocessing.

    Attributes:
        size: The side of its input.
        zoom: The shorter side is resized to so many times that, and the centre is cropped.
        library: Whose format it has, `timm` or `transformers`.
    """

    name: str
    options: dict[str, Any]
    collections: Tree
    size: int
    zoom: float
    library: str = "timm"


def download(name: str) -> Path:
    """The folder of a model of the Hugging Face hub. One that is cached needs no network."""
    import huggingface_hub as hub  # Slow, and seldom needed.

    cached = hub.try_to_load_from_cache(name, _FILES[-1])
    folder = Path(cached).parent if isinstance(cached, str) else None
    if folder and all((folder / file).exists() for file in _needed(folder)):
        return folder
    try:
        return Path(hub.snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        raise UserError(
            f"There is no folder {name}, and the hub gave no such model ({type(error).__name__}). "
            "Check the name; offline, name a folder with the model's files."
        ) from None


def read(folder: Path) -> Published:
    """Runs no code from the folder."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    for file in _needed(folder):
        require((folder / file).is_file(), f"There is no {folder / file}. Get it with the model.")
    try:
        config = json.loads((folder / "config.json").read_bytes())
        tensors = {k: v.astype("f") for k, v in load_file(folder / "model.safetensors").items()}
        if config.get("model_type") == "dinov2":
            return _dinov2(config, json.loads((folder / _FILES[1]).read_bytes()), tensors)
        return _timm(config, tensors, folder)
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"The model in {folder} is damaged, or is not among {_KNOWN} ({type(error).__name__}: "
            f"{error}). Get it again, or choose another."
        ) from None


def _needed(folder: Path) -> list[str]:
    config = folder / "config.json"
    is_transformers = config.is_file() and b'"model_type"' in config.read_bytes()
    return _FILES if is_transformers else _FILES[::2]


def _timm(config: Mapping[str, Any], tensors: Tensors, folder: Path) -> Published:
    architecture = str(config.get("architecture") or config.get("model_type"))
    is_vit = re.fullmatch(r"vit_(tiny|small|base|large)_patch\d+_\d+", architecture)
    require(
        architecture in ("resnet18", "resnet50") or (is_vit and "norm.weight" in tensors),
        f"The model in {folder} is a {architecture}. Choose among {_KNOWN}.",
    )
    given = config["pretrained_cfg"]
    size, zoom = given["input_size"][-1], 1 / given["crop_pct"]
    if is_vit:
        return Published("vit", *_vit(tensors, 64, given["mean"], given["std"]), size, zoom)
    require(
        np.allclose([given["mean"], given["std"]], [IMAGENET_MEAN, IMAGENET_DEVIATION]),
        f"The ResNet in {folder} does not standardise its input as ImageNet's do. Choose another.",
    )
    return Published(architecture, {}, _resnet(tensors), size, zoom)


def _dinov2(config: Mapping[str, Any], given: Mapping[str, Any], tensors: Tensors) -> Published:
    """Brings it to timm's names, with each LayerScale folded into the layer before it."""
    named = {
        "cls_token": tensors["embeddings.cls_token"],
        "pos_embed": tensors["embeddings.position_embeddings"],
    }
    for kind in ("weight", "bias"):
        named[f"patch_embed.proj.{kind}"] = tensors[
            f"embeddings.patch_embeddings.projection.{kind}"
        ]
        named[f"norm.{kind}"] = tensors[f"layernorm.{kind}"]
        for i in range(config["num_hidden_layers"]):
            old, new = f"encoder.layer.{i}", f"blocks.{i}"
            parts = (f"{old}.attention.attention.{x}.{kind}" for x in ("query", "key", "value"))
            named[f"{new}.attn.qkv.{kind}"] = np.concatenate([tensors[part] for part in parts])
            for layer in ("norm1", "norm2", "mlp.fc1"):
                named[f"{new}.{layer}.{kind}"] = tensors[f"{old}.{layer}.{kind}"]
            scaled = {"attn.proj": "attention.output.dense", "mlp.fc2": "mlp.fc2"}
            for number, (layer, source) in enumerate(scaled.items(), 1):
                scale = tensors[f"{old}.layer_scale{number}.lambda1"]
                named[f"{new}.{layer}.{kind}"] = (scale * tensors[f"{old}.{source}.{kind}"].T).T
    size = given["crop_size"]["height"]
    head = config["hidden_size"] // config["num_attention_heads"]
    options, collections = _vit(named, head, given["image_mean"], given["image_std"])
    return Published(
        "vit", options, collections, size, given["size"]["shortest_edge"] / size, "transformers"
    )


def _vit(tensors: Tensors, head: int, mean: Any, deviation: Any) -> tuple[dict[str, int], Tree]:
    def layer(name: str) -> Tree:
        weight = tensors[f"{name}.weight"]
        return {"kernel" if weight.ndim > 1 else "scale": weight.T, "bias": tensors[f"{name}.bias"]}

    def block(number: int) -> Tree:
        layers = "norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"
        return {name.rpartition(".")[2]: layer(f"blocks.{number}.{name}") for name in layers}

    depth = sum(name.endswith(".norm1.weight") for name in tensors)
    kernel = tensors["patch_embed.proj.weight"].transpose(2, 3, 1, 0)
    (positions,) = tensors["pos_embed"]
    grid, width = round((len(positions) - 1) ** 0.5), kernel.shape[-1]
    # The backbone standardises as ImageNet's models do; the embedding makes up the difference.
    offset = ((IMAGENET_MEAN - np.float32(mean)) / np.float32(deviation))[:, None]
    gain = (IMAGENET_DEVIATION / np.float32(deviation))[:, None]
    embedding = {
        "patches": {
            "kernel": (gain * kernel).reshape(-1, width),
            "bias": tensors["patch_embed.proj.bias"] + (offset * kernel).sum((0, 1, 2)),
        },
        "class_token": tensors["cls_token"][0] + positions[0],
        "positions": positions[1:].reshape(grid, grid, width),
    }
    params = {
        "embedding": embedding,
        **{f"blocks_{i}": block(i) for i in range(depth - 1)},
        "last_block": {"block": block(depth - 1), "norm": layer("norm")},
    }
    options = {"width": width, "depth": depth, "heads": width // head, "patch": len(kernel)}
    return options | {"grid": grid}, {"params": params}


def _resnet(tensors: Tensors) -> Tree:
    collections: Tree = {"params": {}, "batch_stats": {}}

    def add(path: list[str], convolution: str, norm: str) -> None:
        params, statistics = collections.values()
        for name in path:
            params, statistics = params.setdefault(name, {}), statistics.setdefault(name, {})
        params["kernel"] = tensors[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        params.update(scale=tensors[f"{norm}.weight"], bias=tensors[f"{norm}.bias"])
        statistics.update(
            mean=tensors[f"{norm}.running_mean"], variance=tensors[f"{norm}.running_var"]
        )

    add(["stem"], "conv1", "bn1")
    blocks = sorted(name[:-13] for name in tensors if name.endswith(".conv1.weight"))
    for i, old in enumerate(blocks):
        new = "last_block" if old == blocks[-1] else f"blocks_{i}"
        for number, name in enumerate(("first", "second", "third"), 1):
            if f"{old}.conv{number}.weight" in tensors:
                add([new, name], f"{old}.conv{number}", f"{old}.bn{number}")
        if f"{old}.downsample.0.weight" in tensors:
            add([new, "shortcut"], f"{old}.downsample.0", f"{old}.downsample.1")
    return collections
