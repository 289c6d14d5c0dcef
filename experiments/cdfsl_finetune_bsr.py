"""Fine-tuning after training with batch spectral regularisation (Liu et al., 2020).

    python launch.py --config=experiments/cdfsl_finetune_bsr.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_finetune_bsr.py:cpu --data_dir=DIR

This is the CD-FSL winner's single model, with none of its additions at test time. The first has the
published settings and needs an accelerator; the second is small.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_finetune:{preset}")
    if preset:
        config.train.bsr = 6e-5  # The published weight slows a short run; chosen on validation.
    else:
        config.train.bsr = 1e-3
        config.train.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4)
    return config
