"""Fifth in CD-FSL's Track 1 (Yeh et al., 2020): large margins on pseudo-queries.

    python launch.py --config=experiments/cdfsl_large_margin.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_large_margin.py:cpu --data_dir=DIR

The first has the published settings and needs an accelerator; the second is small. The authors do
not say which of their backbones they submitted: this is the supervised ResNet-10.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_finetune:{preset}")
    config.learner.name = "large_margin"
    if preset:
        config.learner.large_margin.steps = 20
    return config
