"""Times PyTorch's training steps and prints JSON. Arguments: a case, and optionally one setting."""

import itertools
import json
import sys
from collections.abc import Callable

import higher
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks import torch_models
from benchmarks.cases import INNER_RATE, STEP_CASES, StepCase, measure

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LAYOUTS = {"NCHW": torch.contiguous_format, "channels_last": torch.channels_last}


def forms_of(case: StepCase) -> list[str]:
    if case.learner == "maml":
        return ["functional", "higher"]  # torch.compile cannot differentiate twice.
    return ["eager", "torch.compile", *["episodes in one batch"] * (case.episodes > 1)]


def make_step(case: StepCase, form: str, layout: torch.memory_format) -> Callable[[], float]:
    backbone = torch_models.conv4(case.channels, case.width)
    head = nn.Linear(case.width * (case.size // 16) ** 2, case.ways)
    model = nn.Sequential(backbone, head).to(DEVICE, memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    support_size, count = case.ways * case.shots, case.ways * (case.shots + case.queries)
    images = torch.rand(case.episodes * count, case.channels, case.size, case.size)
    images = images.to(DEVICE, memory_format=layout)
    labels = torch.arange(case.ways, device=DEVICE).repeat_interleave(case.shots)
    answers = torch.arange(count - support_size, device=DEVICE) % case.ways
    fast, norms = torch_models.maml_weights(backbone, head)

    def protonet(images: torch.Tensor) -> torch.Tensor:
        features = backbone(images).unflatten(0, (-1, count))
        logits = torch_models.prototype_logits(features, case.ways, case.shots)
        return cross_entropy(logits.flatten(0, 1), answers.repeat(len(features)))

    def functional(images: torch.Tensor) -> torch.Tensor:
        support, queries = images[:support_size], images[support_size:]
        logits = torch_models.maml_logits(
            fast, norms, support, labels, queries, case.inner_steps, INNER_RATE
        )
        return cross_entropy(logits, answers)

    def with_higher(images: torch.Tensor) -> torch.Tensor:
        inner = torch.optim.SGD(fast, INNER_RATE)
        with higher.innerloop_ctx(model, inner, copy_initial_weights=False) as (adapted, descent):
            for _ in range(case.inner_steps):
                descent.step(cross_entropy(adapted(images[:support_size]), labels))
            return cross_entropy(adapted(images[support_size:]), answers)

    loss_of = {"functional": functional, "higher": with_higher}.get(form, protonet)
    if form == "torch.compile":
        torch.compiler.reset()
        loss_of = torch.compile(loss_of, dynamic=False)
    groups = [images] if form == "episodes in one batch" else images.split(count)

    def step() -> float:
        optimizer.zero_grad()
        for group in groups:
            loss = loss_of(group) / len(groups)
            loss.backward()
        optimizer.step()
        return loss.item()

    return step


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # As JAX's.
    case = STEP_CASES[sys.argv[1]]
    times = {
        setting: measure(make_step(case, form, LAYOUTS[layout]))
        for form, layout in itertools.product(forms_of(case), LAYOUTS)
        if (setting := f"{form}, {layout}") in sys.argv[2:] or not sys.argv[2:]
    }
    print(json.dumps(times))
