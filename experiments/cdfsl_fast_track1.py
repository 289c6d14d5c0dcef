"""Our method within Track 1: the winner's source training, then ridge regression on its stages.

    python launch.py --config=experiments/cdfsl_fast_track1.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_fast_track1.py:cpu --data_dir=DIR

The first trains as published and needs accelerators; the second is small. A workdir of
cdfsl_bsr_ensemble serves as it is. For the inductive form add
--config.learner.stage_ridge.transductive=false.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_bsr_ensemble:{preset}")
    config.learner.name = "stage_ridge"
    config.learner.stage_ridge.update(
        transductive=True, views=2, depth_power=0.0, weighting_steps=3
    )
    return config
