"""Our entry to the MNIST online learning benchmark.

    python launch.py --config=experiments/online_mnist_pca50.py --data_dir=DIR

The learner sees only the 50 PCA features that it prescribes.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("online_mnist")
    config.data.features = "pca50"
    config.learner.kernel.update(sharpness=0.8, ridge=0.07, margin=0.65)
    return config
