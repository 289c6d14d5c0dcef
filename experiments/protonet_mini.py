"""ProtoNet on miniImageNet, with the recipe of Lee et al. (2019, MetaOptNet) and Conv-4.

    python launch.py --config=experiments/protonet_mini.py --data_dir=DIR

It trains at the shot count that it tests: for 1-shot, add --config.train.shots=1
--config.eval.shots=1. For ResNet-12, add --config.backbone.name=resnet12
--config.train.label_smoothing=0.1.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("protonet_cifar_fs")
    config.data.update(name="mini_imagenet", image_size=84)
    config.backbone.resnet12.drop_size = 5
    config.train.augment.shift = 8
    return config
