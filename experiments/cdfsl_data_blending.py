"""First in CD-FSL's Track 2 (Zhao et al., 2020): a BSR ensemble that blends in unlabelled images.

    python launch.py --config=experiments/cdfsl_data_blending.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_data_blending.py:cpu --data_dir=DIR

The first has the published settings and needs accelerators; the second is small. It trains as
cdfsl_bsr_ensemble does, so it can be given that run's workdir.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_bsr_ensemble:{preset}")
    config.protocol = "cdfsl_unlabeled"
    config.learner.finetune.update(views=1, batch_size=5, blend=0.1, epochs=20 if preset else 100)
    config.eval.zoom = 1.15
    config.eval.unlabeled.most = 5000
    return config
