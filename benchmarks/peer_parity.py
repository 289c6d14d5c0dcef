"""Computes in PyTorch, in float64, what `test_parity.py` compares with.

Arguments: the name of a check, and an `.npz` of its inputs, which the outputs replace. Weights
are numbered in PyTorch's order and have its layout.
"""

import sys

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks import torch_models

Arrays = dict[str, Tensor]


def standardised(images: Tensor) -> Tensor:
    if images.shape[-1] == 3:
        images = (images - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
            [0.229, 0.224, 0.225]
        )
    return images.permute(0, 3, 1, 2)


def with_weights(model: nn.Module, given: Arrays) -> nn.Module:
    for i, weight in enumerate(model.parameters()):
        weight.data = given[f"weight{i}"].view_as(weight)
    return model


def outputs_of(model: nn.Module, logits: Tensor, weights: list[Tensor]) -> Arrays:
    running = [buffer for buffer in model.buffers() if buffer.ndim]
    return {
        "log_probabilities": logits.log_softmax(1),
        **{f"weight{i}": weight for i, weight in enumerate(weights)},
        **{f"running{i}": buffer for i, buffer in enumerate(running)},
    }


def gradients(model: nn.Module, logits: Tensor, answers: Tensor) -> Arrays:
    gradient = torch.autograd.grad(cross_entropy(logits, answers), list(model.parameters()))
    return outputs_of(model, logits, list(gradient))


def protonet(given: Arrays) -> Arrays:
    width, channels = given["weight0"].shape[:2]
    model = with_weights(torch_models.conv4(channels, width), given)
    features = model(standardised(torch.cat([given["support"], given["queries"]])))
    logits = given["scale"] * torch_models.prototype_logits(features, 5, len(given["support"]) // 5)
    return gradients(model, logits, given["answers"])


def maml(given: Arrays) -> Arrays:
    width, channels = given["weight0"].shape[:2]
    backbone, head = torch_models.conv4(channels, width), nn.Linear(given["weight12"].shape[1], 5)
    model = with_weights(nn.Sequential(backbone, head), given)
    episode = standardised(given["support"]), given["labels"], standardised(given["queries"])
    settings = int(given["steps"]), float(given["rate"]), not given["first_order"]
    logits = torch_models.maml_logits(
        *torch_models.maml_weights(backbone, head), *episode, *settings
    )
    return gradients(model, logits, given["answers"])


def finetune(given: Arrays) -> Arrays:
    width = len(given["weight0"])
    backbone, head = torch_models.resnet10(width), nn.Linear(8 * width, 5)
    model = with_weights(nn.Sequential(backbone, head), given).eval()
    tuned = backbone[int(given["frozen_blocks"]) :].train()
    groups = [
        {"params": list(tuned.parameters())},
        {"params": head.parameters(), "momentum": 0.9, "dampening": 0.9, "weight_decay": 1e-3},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.01)
    for rows, mask in zip(given["rows"], given["mask"], strict=True):
        optimizer.zero_grad()
        logits = model(standardised(given["support"][rows[mask]]))
        cross_entropy(logits, given["labels"][rows[mask]]).backward()
        optimizer.step()
    logits = model.eval()(standardised(given["queries"]))
    return outputs_of(tuned, logits, [*tuned.parameters(), *head.parameters()])


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    check = {"protonet": protonet, "maml": maml, "finetune": finetune}[sys.argv[1]]
    file = sys.argv[2]
    wide = {"f": np.float64, "i": np.int64, "b": bool}
    given = {name: torch.tensor(x.astype(wide[x.dtype.kind])) for name, x in np.load(file).items()}
    np.savez(file, **{name: value.detach().numpy() for name, value in check(given).items()})
