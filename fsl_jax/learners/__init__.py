"""Few-shot methods. A factory takes a backbone and keyword options, and returns a `Learner`."""

from collections.abc import Callable

from fsl_jax.learners import finetune, maml, protonet
from fsl_jax.learners.base import Learner

LEARNERS: dict[str, Callable[..., Learner]] = {
    "anil": maml.anil,
    "finetune": finetune.finetune,
    "maml": maml.maml,
    "protonet": protonet.protonet,
}
