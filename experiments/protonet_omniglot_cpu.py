"""ProtoNet on Omniglot in our own short recipe, for a CPU. docs/results.md has its score and time.

python launch.py --config=experiments/protonet_omniglot_cpu.py --data_dir=DIR
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("protonet_omniglot")
    config.train.update(steps=10_000, queries=2, episodes_per_step=2)
    config.train.optimizer.update(learning_rate=3e-3, schedule="cosine", milestones=(), factors=())
    config.train.augment.update(warp=0.15, shift=2)
    config.eval.shots = (1, 5)
    return config
