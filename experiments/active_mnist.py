"""Active learning on MNIST, for the least error of our own model.

    python launch.py --config=experiments/active_mnist.py --data_dir=DIR

Its lists suit the common judges badly: see active_mnist_judges.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict({"protocol": "active", "strategy": {"name": "diverse_margin"}})
