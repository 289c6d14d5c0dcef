"""Online learning on MNIST, with free features.

    python launch.py --config=experiments/online_mnist.py --data_dir=DIR

The benchmark's own rule is online_mnist_pca50.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict({"protocol": "online", "learner": {"name": "kernel"}})
