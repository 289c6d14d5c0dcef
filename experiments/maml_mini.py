"""MAML on miniImageNet, 5-way 1-shot, with the recipe of Finn et al. (2017). Transductive.

    python launch.py --config=experiments/maml_mini.py --data_dir=DIR

For 5-shot, add --config.train.shots=5 --config.eval.shots=5.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("maml_cifar_fs")
    config.data.update(name="mini_imagenet", image_size=84)
    config.backbone.resnet12.drop_size = 5
    return config
