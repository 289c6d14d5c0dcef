"""Supervised training with BSR (Liu et al., 2020) on CIFAR-FS, then fine-tuning on each episode.

    python launch.py --config=experiments/finetune_bsr_cifar_fs.py --data_dir=DIR

This is the CD-FSL winner's single-model recipe, with a stem and crops that suit 32 pixels. Its 400
epochs and whole-network fine-tuning need an accelerator; docs/results.md has flags for a CPU.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config() -> ConfigDict:
    config = fsl_jax.default_config()
    config.data.update(name="cifar_fs", image_size=32)
    config.backbone.name = "resnet10"
    config.backbone.resnet10.small_images = True
    config.learner.name = "finetune"
    config.train.update(objective="supervised", steps=400 * 38_400 // 16, batch_size=16, bsr=1e-3)
    config.train.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4)
    config.train.augment.update(min_crop_area=0.5, jitter=0.4, flip=True)
    return config
