"""Our best method on CD-FSL: ridge regression on the stages of three pretrained backbones.

    python launch.py --config=experiments/cdfsl_fast.py --data_dir=DIR

Nothing is trained or fine-tuned, so it suits a CPU. It downloads the backbones, whose pretraining
puts it outside both tracks. For the inductive form add
--config.learner.stage_ridge.transductive=false.
"""

from ml_collections import ConfigDict

import fsl_jax

BACKBONES = "facebook/dinov2-small", "timm/vit_small_patch16_224.dino", "timm/resnet50.a1_in1k"


def get_config() -> ConfigDict:
    config = fsl_jax.load_config("cdfsl_finetune")
    config.backbone.weights, config.train.steps = "+".join(BACKBONES), 0
    config.learner.name, config.learner.stage_ridge.transductive = "stage_ridge", True
    config.eval.zoom = 0
    return config
