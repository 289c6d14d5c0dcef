"""Second in CD-FSL's Track 1 (Cai and Shen, 2020): a graph network trained to be fine-tuned.

    python launch.py --config=experiments/cdfsl_meta_finetune.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_meta_finetune.py:cpu --data_dir=DIR

The first has the published settings and needs an accelerator; the second is small. Supervised
pretraining comes first, and then one model for each shot count. Unlike the original, it groups
queries into graphs without their labels.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_finetune:{preset}")
    train, steps = config.train, 1500 if preset else 601 * 100
    train.pretrain.update(ratio=train.steps / steps, batch_size=train.batch_size)
    train.pretrain.update(optimizer=train.optimizer, augment=train.augment)
    train.update(steps=steps, ways=5, queries=16, separately="shots", checkpoint_every=500)
    config.backbone.members, config.learner.name = 2, "meta_finetune"
    if preset:
        train.queries = 5
        config.learner.meta_finetune.update(width=24, meta_epochs=3, test_epochs=1)
    return config
