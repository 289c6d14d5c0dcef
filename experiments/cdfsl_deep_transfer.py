"""Seventh in CD-FSL's Track 1 (Wang, Xia and Du, 2020): the baseline on a deeper backbone.

    python launch.py --config=experiments/cdfsl_deep_transfer.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_deep_transfer.py:cpu --data_dir=DIR

The first has the published settings and needs an accelerator; the second is small. The authors do
not say which depth they submitted: this is ResNet-18. For their ResNet-12, add
--config.backbone.name=resnet10 --config.backbone.resnet10.convolutions=3.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_finetune:{preset}")
    config.backbone.name = "resnet18"
    return config
