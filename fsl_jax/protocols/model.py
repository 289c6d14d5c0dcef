"""Builds the backbone and the learner that a config names."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.serialization import from_state_dict, to_state_dict
from ml_collections import ConfigDict

from fsl_jax.backbones import BACKBONES
from fsl_jax.backbones.ensemble import Ensemble, join_members, members_of
from fsl_jax.config.identity import TEST_OPTION, options_section
from fsl_jax.data.catalog import describe
from fsl_jax.errors import require
from fsl_jax.keys import purpose_key
from fsl_jax.learners import LEARNERS
from fsl_jax.learners.base import Learner, Variables
from fsl_jax.learners.protonet import protonet
from fsl_jax.plugins import options_of
from fsl_jax.protocols.factories import configured
from fsl_jax.protocols.free_options import with_free_options
from fsl_jax.protocols.weights import Weights


@dataclasses.dataclass(frozen=True)
class Model:
    """The parts of a run that hold no data.

    Attributes:
        backbone: The feature extractor.
        learner: As it is tested.
        training_learner: Without its `test_` options; None if training does not run the learner.
        image_shape: [size, size, channels].
        pretrained: What `backbone.weights` names, if anything.
        free_options: Values that a sweep passes to the learner among its variables.
    """

    backbone: nn.Module
    learner: Learner
    training_learner: Learner | None
    image_shape: tuple[int, int, int]
    pretrained: Weights | None
    free_options: dict[str, Any]

    @property
    def prototypes(self) -> Learner:
        """The plainest learner on this backbone. Its `encode` gives the backbone's own features."""
        return protonet(self.backbone)

    def initialise(
        self, init: Callable[[jax.Array, jax.Array], Variables], seed: int, known: Variables
    ) -> Variables:
        """`known`, and for the rest the pretrained backbone or what `init(key, images)` gives.

        Every member of an ensemble starts as a copy of a lone backbone.
        """
        if self.pretrained:
            known = {"backbone": self.pretrained.variables["backbone"], **known}
        if "backbone" in known and "members_0" not in known["backbone"].get("params", {}):
            copies = [known["backbone"]] * len(members_of(self.backbone))
            known = known | {"backbone": join_members(self.backbone, copies)}

        @jax.jit
        def fresh(seed: jax.Array) -> Variables:
            return init(purpose_key(seed, "init"), jnp.zeros((2, *self.image_shape)))

        like = fresh.eval_shape(np.uint32(seed))
        for part, stored in known.items():
            require(
                _shapes(like[part]) == _shapes(stored),
                f"The stored weights do not fit the {part}. Give it the options, ways and image "
                "size that it was trained with; or, if its code has changed, train anew.",
            )
        is_complete = not any(jax.tree.leaves(like[part]) for part in like if part not in known)
        variables = like if is_complete else fresh(np.uint32(seed))
        return {
            **variables,
            **{part: from_state_dict(like[part], to_state_dict(known[part])) for part in known},
        }


def build_model(config: ConfigDict, pretrained: Weights | None, swept: Sequence[str] = ()) -> Model:
    """Also copies the `pretrained` backbone's name and options, if there is one, into `config`."""
    channels = pretrained.image_shape[2] if pretrained else describe(config.data.name).channels
    if pretrained:
        _adopt(config.backbone, pretrained.backbone)
    members = [_member(config.backbone, x) for x in by_member(config, config.backbone.variants)]
    require(isinstance(members[0], nn.Module), f"{config.backbone.name} must give a Linen module.")
    backbone = Ensemble(tuple(members)) if len(members) > 1 else members[0]
    size, smallest = config.data.image_size, max(getattr(x, "smallest_image", 1) for x in members)
    require(
        size >= smallest,
        f"{config.backbone.name} would leave nothing of {size} pixels. Set data.image_size to "
        f"{smallest} or more.",
    )

    factory, options = configured("learner", config.learner, LEARNERS, positional=1)
    learner, name = factory(backbone, **options), config.learner.name
    require(isinstance(learner, Learner), f"{name} must return an fsl_jax.Learner.")
    objective, training_learner = config.train.objective, None
    require(
        learner.rehearse or objective not in ("episodic", "multi_head") or not config.train.steps,
        f"The learner {name} is not trained on episodes. Set train.objective=supervised.",
    )
    if config.train.steps and learner.rehearse and objective not in ("supervised", "contrastive"):
        require(
            config.train.ways == config.eval.ways or not learner.fixed_ways,
            f"The head of {name} has one output a class, so train.ways ({config.train.ways}) and "
            f"eval.ways ({config.eval.ways}) must be equal.",
        )
        trained = {key: value for key, value in options.items() if not key.startswith(TEST_OPTION)}
        training_learner = factory(backbone, **trained)
    require(
        training_learner or config.train.mining == "none" or not config.train.steps,
        f"train.mining chooses among episodes, but {name} is trained here by classification. Set "
        "train.mining=none, or choose an episodic learner.",
    )
    require(
        not (training_learner and config.train.bsr),
        "train.bsr acts in supervised training. Set train.objective=supervised, or train.bsr=0.",
    )
    require(
        not learner.needs_unlabeled
        or (config.protocol == "cdfsl_unlabeled" and config.eval.unlabeled.per_episode),
        f"With these options {name} needs unlabelled images. Use --protocol=cdfsl_unlabeled with "
        "eval.unlabeled.per_episode above 0, or an experiment such as cdfsl_bsr_ensemble.",
    )
    section, shape = f"learner.{options_section(name)}.", (size, size, channels)
    values: dict[str, Any] = {}
    if varied := [key.removeprefix(section) for key in swept if key.startswith(section)]:
        make = functools.partial(factory, backbone)
        learner, values = with_free_options(make, options, varied, shape)
    return Model(backbone, learner, training_learner, shape, pretrained, values)


def by_member(config: ConfigDict, variants: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """What each member of the ensemble changes: the variants in turn."""
    return list(itertools.islice(itertools.cycle(variants or [{}]), config.backbone.members))


def _member(section: ConfigDict, variant: dict[str, Any]) -> nn.Module:
    """A variant with a `name` is another shipped backbone, with that one's default options."""
    factory, options = configured("backbone", section, BACKBONES)
    if "name" in variant:
        factory, options = BACKBONES[variant["name"]], {}
    options |= {key: value for key, value in variant.items() if key != "name"}
    if "input_size" in options and not section.enlarge:
        options["input_size"] = 0
    if section.bfloat16:
        require(factory in BACKBONES.values(), "backbone.bfloat16 is for the shipped backbones.")
        options["bfloat16"] = True
    return factory(**options)


def _adopt(section: ConfigDict, stored: dict[str, Any]) -> None:
    """A stored ensemble stays as it is, while a lone backbone may be copied into one."""
    name = stored["name"]
    # Opening stored weights must not run a file that they name.
    require(
        name in BACKBONES or ":" in section.name,
        f"Those weights belong to the backbone {name}. Set backbone.name to it.",
    )
    if name in BACKBONES:
        section.name = name
        section[name].update(options_of(BACKBONES[name]))
    section.update({key: value for key, value in stored.items() if isinstance(value, dict)})
    section.variants = tuple(stored.get("variants", ()))
    if stored.get("members", 1) > 1:
        section.members = stored["members"]
    else:
        section.variants = section.variants[:1]


def _shapes(tree: Any) -> Any:
    return jax.tree.map(np.shape, to_state_dict(tree))
