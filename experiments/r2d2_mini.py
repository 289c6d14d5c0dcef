"""R2D2's ridge head on miniImageNet, with the recipe of Lee et al. (2019, MetaOptNet) and Conv-4.

    python launch.py --config=experiments/r2d2_mini.py --data_dir=DIR

One model is tested at both shot counts.
For ResNet-12, add --config.backbone.name=resnet12 --config.train.shots=15
--config.train.label_smoothing=0.1.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("protonet_mini")
    config.learner.name = "r2d2"
    config.eval.shots = (1, 5)
    return config
