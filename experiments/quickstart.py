"""ProtoNet on generated characters, tested on unseen ones and on real handwritten digits.

    python launch.py --config=experiments/quickstart.py

It needs no download, and takes about a minute on two cores.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.default_config()
    config.data.update(name="glyphs", image_size=20)
    config.backbone.conv4.width = 48
    config.learner.protonet.scale = 0.25
    config.train.update(steps=1000, ways=20, shots=2, queries=3, episodes_per_step=2)
    config.train.update(
        validate_every=250, validation_episodes=500, checkpoint_every=250, log_every=25
    )
    config.train.optimizer.update(learning_rate=4e-3, schedule="cosine")
    config.train.augment.update(warp=0.2, shift=1)
    config.eval.update(datasets=("digits",), untrained=True)
    return config
