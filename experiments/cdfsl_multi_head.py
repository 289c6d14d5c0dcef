"""Third in CD-FSL's Track 1 (Jiang et al., 2020): three heads, and refined prototypes.

    python launch.py --config=experiments/cdfsl_multi_head.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_multi_head.py:cpu --data_dir=DIR

The first has the published settings and needs an accelerator; the second is small.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_finetune:{preset}")
    config.backbone.name, config.learner.name = "resnet12_dense", "multi_head"
    train = config.train
    train.update(objective="multi_head", steps=50_000, ways=15, shots=5, queries=15)
    train.update(checkpoint_every=500, log_every=100)
    train.augment.update(min_crop_area=1.0, jitter=0.0, shift=3 if preset else 8)
    config.eval.zoom = 1.0  # The views start from the whole frame.
    if preset:
        config.backbone.resnet12_dense.width = 16
        train.update(steps=1600, shots=2, queries=3)
        config.learner.multi_head.update(test_views=5, test_epochs=4)
    else:
        config.data.image_size = 84
        train.optimizer.update(name="sgd", learning_rate=0.1, nesterov=True, weight_decay=5e-4)
        train.optimizer.update(milestones=(0.5, 0.7), factors=(0.06, 0.012))
    return config
