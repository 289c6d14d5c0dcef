"""ProtoNet on CIFAR-FS, with the recipe of Lee et al. (2019, MetaOptNet) and Conv-4.

    python launch.py --config=experiments/protonet_cifar_fs.py --data_dir=DIR

It trains at the shot count that it tests: for 1-shot, add --config.train.shots=1
--config.eval.shots=1. For ResNet-12, add --config.backbone.name=resnet12.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.default_config()
    config.data.update(name="cifar_fs", image_size=32)
    config.backbone.resnet12.drop_size = 2
    config.learner.protonet.update(learn_scale=True, per_feature=True)
    config.train.update(steps=60_000, shots=5, queries=6, episodes_per_step=8, validation_shots=5)
    config.train.optimizer.update(name="sgd", learning_rate=0.1, nesterov=True, weight_decay=5e-4)
    config.train.optimizer.update(milestones=(2 / 6, 4 / 6, 5 / 6), factors=(0.06, 0.012, 0.0024))
    config.train.augment.update(shift=4, jitter=0.4, flip=True)
    config.train.probe_episodes = 160
    config.eval.shots = (5,)
    return config
