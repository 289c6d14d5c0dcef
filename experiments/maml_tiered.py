"""MAML on tieredImageNet, 5-way 1-shot, with the miniImageNet recipe of Finn et al. (2017).

    python launch.py --config=experiments/maml_tiered.py --data_dir=DIR

It is transductive. For 5-shot, add --config.train.shots=5 --config.eval.shots=5. The decoded
images take 16.5 GB of the cache, and stream from there through tf.data.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("maml_mini")
    config.data.name = "tiered_imagenet"
    config.resources.feeder = "stream"
    return config
