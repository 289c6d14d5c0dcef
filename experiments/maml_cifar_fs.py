"""MAML on CIFAR-FS, 5-way 1-shot, with the miniImageNet recipe of Finn et al. (2017). Transductive.

    python launch.py --config=experiments/maml_cifar_fs.py --data_dir=DIR

For 5-shot, add --config.train.shots=5 --config.eval.shots=5.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.default_config()
    config.data.update(name="cifar_fs", image_size=32)
    config.backbone.conv4.width = 32
    config.backbone.resnet12.drop_size = 2
    config.learner.name = "maml"
    # The paper's step size of 0.01 acts on a loss summed over the 5 classes.
    config.learner.maml.update(
        inner_steps=5, test_inner_steps=10, inner_rate=0.05, transductive=True
    )
    config.train.update(steps=60_000, shots=1, queries=15, episodes_per_step=4, probe_episodes=160)
    config.train.optimizer.clip = 10.0
    config.eval.shots = (1,)
    return config
