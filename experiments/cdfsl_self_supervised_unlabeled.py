"""A reconstruction of the second in CD-FSL's Track 2 (Chen and Mao, 2020).

    python launch.py --config=experiments/cdfsl_self_supervised_unlabeled.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_self_supervised_unlabeled.py:cpu --data_dir=DIR

No code or paper of the entry was found. We guess that each target's unlabelled images join the
contrastive pretraining of cdfsl_self_supervised, so there is one model for each target. The first
command needs an accelerator; the second is small.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_self_supervised:{preset}")
    config.protocol = "cdfsl_unlabeled"
    config.train.update(unlabeled=True, separately="target")
    config.eval.unlabeled.per_episode = 0
    return config
