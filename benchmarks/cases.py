"""What is timed, and how. Both environments import this, so it needs only the standard library."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class StepCase(NamedTuple):
    """One Adam step in float32, on random images that are already on the device."""

    learner: str
    size: int
    channels: int
    width: int
    episodes: int
    ways: int
    shots: int
    queries: int
    inner_steps: int = 0
    backbone: str = "conv4"


STEP_CASES = {
    "MAML, 84 px, 4 episodes": StepCase("maml", 84, 3, 32, 4, 5, 1, 15, inner_steps=5),
    "MAML, 32 px, 4 episodes": StepCase("maml", 32, 3, 32, 4, 5, 1, 15, inner_steps=5),
    "MAML, 28 px, 32 episodes": StepCase("maml", 28, 1, 64, 32, 5, 1, 1, inner_steps=1),
    "ProtoNet, 32 px, 8 episodes of 55": StepCase("protonet", 32, 3, 64, 8, 5, 5, 6),
    "ProtoNet, 32 px, 1 episode of 180": StepCase("protonet", 32, 3, 64, 1, 20, 3, 6),
    "ProtoNet, 28 px, 1 episode of 360": StepCase("protonet", 28, 1, 64, 1, 60, 1, 5),
    "ProtoNet, 84 px, 1 episode of 100": StepCase("protonet", 84, 3, 64, 1, 5, 5, 15),
    "ProtoNet, 45 px, 1 episode of 220": StepCase("protonet", 45, 3, 64, 1, 4, 50, 5),
    "Ridge, 32 px, 8 episodes of 55": StepCase("r2d2", 32, 3, 64, 8, 5, 5, 6),
    "SVM, 32 px, 8 episodes of 55": StepCase("metaoptnet", 32, 3, 64, 8, 5, 5, 6),
    **{
        f"{title}, ResNet-12, 32 px, 2 episodes of 55": StepCase(
            learner, 32, 3, 64, 2, 5, 5, 6, backbone="resnet12"
        )
        for title, learner in (("ProtoNet", "protonet"), ("Ridge", "r2d2"), ("SVM", "metaoptnet"))
    },
}
INNER_RATE = 0.01


class TuningCase(NamedTuple):
    """CD-FSL's fine-tuning of ResNet-10 on 25 images, in batches of 4.

    Only our first pass through a frozen part makes the time of a step depend on the `epochs`.
    """

    tune: str
    size: int
    epochs: int


TUNING_CASES = {
    "Fine-tuning the last block, 224 px": TuningCase("last_block", 224, 100),
    "Fine-tuning the last block, 84 px": TuningCase("last_block", 84, 100),
    "Fine-tuning the whole network, 224 px": TuningCase("whole", 224, 2),
    "Fine-tuning the whole network, 84 px": TuningCase("whole", 84, 4),
}
STEPS_AN_EPOCH = 7


class HeadCase(NamedTuple):
    """Our method with options that give EasyFSL's defaults, its class, and its timed episodes."""

    ours: str
    our_options: dict[str, object]
    theirs: str
    episodes: int


_TIM = {"temperature": 10.0, "support_weight": 1.0, "cosine": True}
HEAD_CASES = {
    "ProtoNet head": HeadCase("protonet", {}, "PrototypicalNetworks", 1000),
    "SimpleShot head": HeadCase("simpleshot", {"cosine": True}, "SimpleShot", 1000),
    "TIM head, 50 steps": HeadCase("tim", {"steps": 50, **_TIM}, "TIM", 50),
    "PT-MAP head, 10 steps": HeadCase("pt_map", {"steps": 10, "normalise": False}, "PTMAP", 50),
    "LaplacianShot head, 20 steps": HeadCase("laplacianshot", {}, "LaplacianShot", 300),
}


EMBEDDING_CASES = {
    f"Embedding with {name.partition('/')[2]}": name
    for name in (
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
        "timm/vit_small_patch16_224.dino",
        "facebook/dinov2-small",
    )
}
EMBEDDED_IMAGES = 32


def measure(step: Callable[[], object]) -> dict[str, float]:
    """Seconds of the first call, which compiles, and the median of later ones."""

    def timed() -> float:
        start = time.perf_counter()
        step()
        return time.perf_counter() - start

    first = timed()
    timed()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 1.5:
        times.append(timed())
    return {"first": first, "steady": statistics.median(times)}
