"""MetaOptNet-SVM on CIFAR-FS, with the recipe of Lee et al. (2019) and Conv-4.

    python launch.py --config=experiments/metaoptnet_cifar_fs.py --data_dir=DIR

One model is tested at both shot counts.
For ResNet-12, add --config.backbone.name=resnet12.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("r2d2_cifar_fs")
    config.learner.name = "metaoptnet"
    return config
