"""MetaOptNet-SVM on miniImageNet, with the recipe of Lee et al. (2019) and Conv-4.

    python launch.py --config=experiments/metaoptnet_mini.py --data_dir=DIR

One model is tested at both shot counts.
For ResNet-12, add --config.backbone.name=resnet12 --config.train.shots=15
--config.train.label_smoothing=0.1.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("r2d2_mini")
    config.learner.name = "metaoptnet"
    return config
