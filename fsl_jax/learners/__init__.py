"""Few-shot methods. A factory takes a backbone and keyword options, and returns a `Learner`."""

from collections.abc import Callable

from fsl_jax.learners import (
    convex,
    finetune,
    laplacianshot,
    large_margin,
    maml,
    matching,
    meta_finetune,
    multi_head,
    protonet,
    pt_map,
    relation,
    simpleshot,
    soft_pseudo_label,
    stage_ridge,
    tim,
)
from fsl_jax.learners.base import Learner

LEARNERS: dict[str, Callable[..., Learner]] = {
    "anil": maml.anil,
    "baseline": finetune.baseline,
    "baseline_pp": finetune.baseline_pp,
    "finetune": finetune.finetune,
    "laplacianshot": laplacianshot.laplacianshot,
    "large_margin": large_margin.large_margin,
    "maml": maml.maml,
    "matching": matching.matching,
    "meta_finetune": meta_finetune.meta_finetune,
    "meta_sgd": maml.meta_sgd,
    "metaoptnet": convex.metaoptnet,
    "multi_head": multi_head.multi_head,
    "protonet": protonet.protonet,
    "pt_map": pt_map.pt_map,
    "r2d2": convex.r2d2,
    "relation": relation.relation,
    "reptile": maml.reptile,
    "simpleshot": simpleshot.simpleshot,
    "soft_pseudo_label": soft_pseudo_label.soft_pseudo_label,
    "stage_ridge": stage_ridge.stage_ridge,
    "tim": tim.tim,
}
