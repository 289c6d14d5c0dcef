"""Prints the seconds of a fine-tuning step in PyTorch, which recomputes any frozen part.

Arguments: a case, a memory layout, and the number of such processes that share the cores.
"""

import os
import sys

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks import torch_models
from benchmarks.cases import STEPS_AN_EPOCH, TUNING_CASES, TuningCase, measure
from benchmarks.peer_steps import DEVICE, LAYOUTS


def time_tuning(case: TuningCase, layout: torch.memory_format) -> float:
    backbone = torch_models.resnet10(64).to(DEVICE, memory_format=layout).eval()
    images = torch.rand(25, 3, case.size, case.size).to(DEVICE, memory_format=layout)
    labels, blocks = torch.arange(25, device=DEVICE) // 5, 4 * (case.tune == "last_block")
    frozen = backbone[:blocks].requires_grad_(False)
    for parent in frozen.modules():
        for name, child in parent.named_children():
            if isinstance(child, nn.Sequential) and isinstance(child[-1], nn.BatchNorm2d):
                folded = nn.utils.fuse_conv_bn_eval(*child)
                setattr(parent, name, folded.to(memory_format=layout))

    tuned, head = backbone[blocks:].train(), nn.Linear(512, 5, device=DEVICE)
    dampened = {"momentum": 0.9, "dampening": 0.9, "weight_decay": 1e-3}
    groups = [{"params": tuned.parameters()}, {"params": head.parameters(), **dampened}]
    optimizer = torch.optim.SGD(groups, lr=0.01, fused=True)

    def epoch() -> float:
        for rows in torch.randperm(25, device=DEVICE).split(4):
            optimizer.zero_grad()
            loss = cross_entropy(head(tuned(frozen(images[rows]))), labels[rows])
            loss.backward()
            optimizer.step()
        return loss.item()

    return measure(epoch)["steady"] / STEPS_AN_EPOCH


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # As JAX's.
    torch.set_num_threads(max((os.cpu_count() or 1) // int(sys.argv[3]), 1))
    print(time_tuning(TUNING_CASES[sys.argv[1]], LAYOUTS[sys.argv[2]]))
