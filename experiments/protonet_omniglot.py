"""ProtoNet on Omniglot, with the recipe of Snell et al. (2017).

    python launch.py --config=experiments/protonet_omniglot.py --data_dir=DIR

The paper trains at the shot count that it tests: for 5-shot, add --config.train.shots=5
--config.eval.shots=5. It stops when validation stops improving; this runs a fixed 20,000 episodes
and selects on validation.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.default_config()
    config.data.update(name="omniglot", image_size=28)
    config.train.update(steps=20_000, ways=60, shots=1, queries=5)
    config.train.optimizer.update(  # Halved every 2,000 episodes.
        milestones=tuple(i / 10 for i in range(1, 10)),
        factors=tuple(0.5**i for i in range(1, 10)),
    )
    config.eval.shots = (1,)
    return config
