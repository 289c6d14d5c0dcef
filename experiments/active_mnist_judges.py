"""Active learning on MNIST, for the least error of the common judges, with free features.

    python launch.py --config=experiments/active_mnist_judges.py --data_dir=DIR

The benchmark's own rule is active_mnist_judges_pca50.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("active_mnist")
    config.strategy.name = "judges"
    # Such labels teach our own model less, so it leans on the graph for longer.
    config.model.update(graph_weights=(0.3, 0.03), graph_until=(1000,))
    return config
