"""MAML on Omniglot, 5-way 1-shot, with the recipe of Finn et al. (2017). Transductive.

    python launch.py --config=experiments/maml_omniglot.py --data_dir=DIR

For 5-shot, add --config.train.shots=5 --config.train.queries=5 --config.eval.shots=5.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.default_config()
    config.data.update(name="omniglot", image_size=28)
    config.backbone.conv4.strided = True
    config.learner.name = "maml"
    # The paper's step size of 0.4 acts on a loss summed over the 5 classes.
    config.learner.maml.update(inner_steps=1, test_inner_steps=3, inner_rate=2.0, transductive=True)
    config.train.update(steps=60_000, shots=1, queries=1, episodes_per_step=32)
    config.eval.shots = (1,)
    return config
