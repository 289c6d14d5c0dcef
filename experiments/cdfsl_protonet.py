"""ProtoNet (Snell et al., 2017) as a CD-FSL baseline.

    python launch.py --config=experiments/cdfsl_protonet.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_protonet.py:cpu --data_dir=DIR

The first has the published settings and needs an accelerator; the second is small.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_finetune:{preset}")
    config.learner.name = "protonet"
    config.train.update(steps=400 * 100, ways=5, shots=5, queries=16, checkpoint_every=500)
    if preset:
        config.train.update(steps=2400, queries=10)
    return config
