"""First in CD-FSL's Track 1 (Liu et al., 2020): a BSR ensemble, views and label propagation.

    python launch.py --config=experiments/cdfsl_bsr_ensemble.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_bsr_ensemble.py:cpu --data_dir=DIR

The first has the published settings and needs accelerators; the second is small. Its switches are
train.bsr, backbone.members, backbone.resnet10.projected, and learner.finetune's views, propagate
and entropy. The winning entry leaves entropy at 0; its authors also try 0.1, without views.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_finetune_bsr:{preset}")
    config.backbone.members = 2 if preset else 10
    config.backbone.resnet10.projected = True
    config.learner.finetune.update(views=5, propagate=True)
    config.eval.zoom = 1.0  # The views start from the whole frame.
    if preset:
        config.learner.finetune.epochs = 8
    return config
