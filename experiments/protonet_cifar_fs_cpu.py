"""ProtoNet on CIFAR-FS in our own short recipe, for a CPU. docs/results.md has its score and time.

python launch.py --config=experiments/protonet_cifar_fs_cpu.py --data_dir=DIR
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.default_config()
    config.data.update(name="cifar_fs", image_size=32)
    config.learner.protonet.scale = 0.1
    config.train.update(steps=16_000, ways=20, shots=3, queries=5, episodes_per_step=2)
    config.train.optimizer.update(learning_rate=3e-3, schedule="cosine", weight_decay=1e-4)
    config.train.augment.update(shift=3, jitter=0.2, flip=True)
    return config
