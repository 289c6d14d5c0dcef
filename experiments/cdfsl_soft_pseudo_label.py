"""Fourth in CD-FSL's Track 1 (Lu et al., 2020): an ensemble that teaches itself the queries.

    python launch.py --config=experiments/cdfsl_soft_pseudo_label.py --data_dir=DIR
    python launch.py --config=experiments/cdfsl_soft_pseudo_label.py:cpu --data_dir=DIR

The first has the published settings and needs accelerators; the second is small. Eight members,
four backbones at two strengths of jitter, each have a twin trained with greyscale for grey targets.
"""

from ml_collections import ConfigDict

import fsl_jax


def get_config(preset: str = "") -> ConfigDict:
    config = fsl_jax.load_config(f"cdfsl_finetune:{preset}")
    config.learner.name = "soft_pseudo_label"
    attention = [{}, {"radix": 1}, {"radix": 2}, {"radix": 2, "groups": 2}]
    if preset:
        config.backbone.update(members=2, variants=(attention[0], attention[2]))
        config.train.variants = ({"jitter": 0.4}, {"jitter": 0.8})
        config.learner.soft_pseudo_label.update(epochs=20, teaching_epochs=10)
    else:
        twins = (0.0, 0.5)
        config.backbone.update(members=16, variants=tuple(a for a in attention for _ in twins))
        config.train.variants = tuple(
            {"jitter": jitter, "grey": grey}
            for jitter in (0.4, 0.8)
            for _ in attention
            for grey in twins
        )
        config.learner.soft_pseudo_label.grey_twins = True
    return config
