"""Few-shot methods. A factory takes a backbone and keyword options, and returns a `Learner`."""

from collections.abc import Callable

from fsl_jax.learners import (
    convex,
    finetune,
    laplacianshot,
    maml,
    matching,
    protonet,
    pt_map,
    relation,
    simpleshot,
    tim,
)
from fsl_jax.learners.base import Learner

LEARNERS: dict[str, Callable[..., Learner]] = {
    "anil": maml.anil,
    "baseline": finetune.baseline,
    "baseline_pp": finetune.baseline_pp,
    "finetune": finetune.finetune,
    "laplacianshot": laplacianshot.laplacianshot,
    "maml": maml.maml,
    "matching": matching.matching,
    "meta_sgd": maml.meta_sgd,
    "metaoptnet": convex.metaoptnet,
    "protonet": protonet.protonet,
    "pt_map": pt_map.pt_map,
    "r2d2": convex.r2d2,
    "relation": relation.relation,
    "reptile": maml.reptile,
    "simpleshot": simpleshot.simpleshot,
    "tim": tim.tim,
}
