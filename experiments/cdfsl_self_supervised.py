"""A reconstruction of the sixth in CD-FSL's Track 1 (Chen and Mao, 2020).

    python launch.py --config=experiments/cdfsl_self_supervised.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_self_supervised.py:cpu --data_dir=DIR

No code or paper of the entry was found. This follows its authors' earlier method: contrastive
pretraining as in AMDIM, then ProtoNet. The encoder and the length of pretraining are our guesses.
The first command needs an accelerator; the second is small.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_protonet:{preset}")
    train, pretrain = config.train, config.train.pretrain
    pretrain.objective = "contrastive"
    pretrain.augment.update(min_crop_area=0.3, jitter=0.4, hue=0.1, colour_chance=0.8)
    pretrain.augment.update(grey=0.25, flip=True)
    if preset:
        train.steps = 1000
        train.optimizer.learning_rate = 1e-3
        pretrain.update(ratio=1.5, batch_size=64)
        pretrain.optimizer.update(learning_rate=3e-3, schedule="cosine")
    else:
        config.data.image_size = 128
        config.backbone.name, config.backbone.resnet18.width = "resnet18", 192
        config.learner.protonet.scale = 1 / 128
        train.steps = 100 * 100
        train.optimizer.update(learning_rate=1e-4, milestones=tuple(i / 10 for i in range(1, 10)))
        train.optimizer.factors = tuple(0.5**i for i in range(1, 10))
        pretrain.update(ratio=150 * 38_400 / 200 / train.steps, batch_size=200)
        pretrain.optimizer.learning_rate = 2e-4
    return config
