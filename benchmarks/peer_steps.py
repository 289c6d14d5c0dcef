"""Times PyTorch's training steps and prints JSON. Arguments: a case, and optionally one setting."""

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
HEADS = {
    "protonet": torch_models.prototype_logits,
    "r2d2": torch_models.ridge_logits,
    "metaoptnet": torch_models.svm_logits,
}


def forms_of(case: StepCase) -> list[str]:
    if case.learner == "maml":
        return ["functional", "higher"]  # torch.compile cannot differentiate twice.
    together = ["episodes in one batch", "the same, compiled"] * (case.episodes > 1)
    return ["eager", "torch.compile", *together]


def make_step(case: StepCase, form: str, layout: torch.memory_format) -> Callable[[], float]:
    backbone = getattr(torch_models, case.backbone)(case.channels, case.width)
    head = nn.Linear(case.width * (case.size // 16) ** 2, case.ways)
    model = nn.Sequential(backbone, head).to(DEVICE, memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    support_size, count = case.ways * case.shots, case.ways * (case.shots + case.queries)
    images = torch.rand(case.episodes * count, case.channels, case.size, case.size)
    images = images.to(DEVICE, memory_format=layout)
    labels = torch.arange(case.ways, device=DEVICE).repeat_interleave(case.shots)
    answers = torch.arange(count - support_size, device=DEVICE) % case.ways
    fast, norms = torch_models.maml_weights(backbone, head)

    def by_head(images: torch.Tensor) -> torch.Tensor:
        features = backbone(images).unflatten(0, (-1, count))
        logits = HEADS[case.learner](features, case.ways, case.shots)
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

    loss_of = {"functional": functional, "higher": with_higher}.get(form, by_head)
    if "compile" in form:
        torch.compiler.reset()
        if case.learner == "protonet":
            loss_of = torch.compile(loss_of, dynamic=False)
        else:  # Solvers gain nothing, and qpth breaks the graph at every iteration.
            backbone.compile(dynamic=False)
    groups = (
        [images] if form in ("episodes in one batch", "the same, compiled") else images.split(count)
    )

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
    times: dict[str, dict[str, float]] = {}
    layouts = list(LAYOUTS)
    for form in forms_of(case):
        for layout in layouts:
            if (setting := f"{form}, {layout}") in sys.argv[2:] or not sys.argv[2:]:
                times[setting] = measure(make_step(case, form, LAYOUTS[layout]))
        if not sys.argv[2:]:  # The first form decides the layout.
            layouts = [min(times, key=lambda x: times[x]["steady"]).rpartition(", ")[2]]
    print(json.dumps(times))
