"""CD-FSL's baseline (Guo et al., 2020): supervised training, then fine-tuning on each episode.

    python launch.py --config=experiments/cdfsl_finetune.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_finetune.py:cpu --data_dir=DIR

The first has the published settings and needs an accelerator; the second is small. The other CD-FSL
experiments build on this one. For the frozen form add --config.learner.finetune.tune=frozen, and
for the transductive one --config.learner.finetune.transductive=true.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    if preset not in ("", "cpu"):
        raise fsl_jax.UserError(f"Unknown preset '{preset}'. There is only :cpu.")
    config = fsl_jax.default_config()
    config.protocol = "cdfsl"
    config.data.update(name="mini_imagenet", image_size=224)
    config.backbone.name, config.learner.name = "resnet10", "finetune"
    config.train.update(steps=400 * 38_400 // 16, batch_size=16, validation_episodes=0)
    config.train.update(checkpoint_every=2400, log_every=600)
    config.train.augment.update(min_crop_area=0.08, jitter=0.4, flip=True)
    config.eval.update(shots=(5, 20, 50), episodes=600)
    config.eval.datasets = ("cropdiseases", "eurosat", "isic", "chestx")
    if preset:
        config.data.update(name="cifar_fs", image_size=32)
        for resnet in (config.backbone.resnet10, config.backbone.resnet18):
            resnet.update(width=16, small_images=True)
        config.train.update(steps=3600, batch_size=64, checkpoint_every=600, log_every=100)
        config.train.optimizer.update(learning_rate=3e-3, schedule="cosine")
        config.train.augment.min_crop_area = 0.5
        config.learner.finetune.epochs = 20
        config.eval.update(shots=(5,), episodes=50)
    return config
