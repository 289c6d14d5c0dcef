"""Feature extractors: Flax Linen modules called as `module(images, batch_mask)`."""

from collections.abc import Callable

import flax.linen as nn

from fsl_jax.backbones.conv4 import Conv4
from fsl_jax.backbones.resnet import ResNet10

BACKBONES: dict[str, Callable[..., nn.Module]] = {"conv4": Conv4, "resnet10": ResNet10}
