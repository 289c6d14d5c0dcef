"""`protonet_cifar_fs` cut to a fiftieth of its steps, to compare kinds of mining on a CPU.

    python launch.py --config=experiments/mining_cifar_fs_cpu.py --data_dir=DIR

Add --config.train.mining=adversarial or curriculum. docs/results.md has the outcome.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("protonet_cifar_fs")
    config.train.update(steps=1200, validate_every=200, validation_episodes=500, log_every=50)
    config.train.optimizer.update(schedule="cosine", milestones=(), factors=())
    return config
