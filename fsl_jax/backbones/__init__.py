"""Feature extractors: Flax Linen modules called as `module(images, batch_mask)`."""

from collections.abc import Callable

import flax.linen as nn

from fsl_jax.backbones.conv4 import Conv4
from fsl_jax.backbones.resnet10 import ResNet10, ResNet18
from fsl_jax.backbones.resnet12 import ResNet12
from fsl_jax.backbones.resnet12_dense import DenseResNet12
from fsl_jax.backbones.resnet50 import ResNet50
from fsl_jax.backbones.vit import VisionTransformer

BACKBONES: dict[str, Callable[..., nn.Module]] = {
    "conv4": Conv4,
    "resnet10": ResNet10,
    "resnet12": ResNet12,
    "resnet12_dense": DenseResNet12,
    "resnet18": ResNet18,
    "resnet50": ResNet50,
    "vit": VisionTransformer,
}
