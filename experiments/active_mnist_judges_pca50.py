"""Our entry to the MNIST active learning benchmark.

    python launch.py --config=experiments/active_mnist_judges_pca50.py --data_dir=DIR

The strategy, our model and the judges all see only the 50 PCA features that it prescribes.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("active_mnist_judges")
    config.data.features = "pca50"
    config.model.update(gamma=0.7, ridge=0.03, graph_weights=(3.0, 0.3))
    return config
