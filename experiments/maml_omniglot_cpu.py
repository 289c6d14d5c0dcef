"""MAML on Omniglot in our own short recipe, for a CPU. docs/results.md has its score and time.

python launch.py --config=experiments/maml_omniglot_cpu.py --data_dir=DIR
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("maml_omniglot")
    config.backbone.conv4.strided = False
    config.learner.maml.inner_rate = 0.4
    config.train.update(steps=10_000, queries=3, episodes_per_step=8)
    config.train.optimizer.update(learning_rate=3e-3, schedule="cosine")
    config.train.augment.shift = 2
    config.train.validation_episodes = 500
    return config
