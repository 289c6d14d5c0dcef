"""PyTorch references, written from the papers. They serve for both parity and timing."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv_norm(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def conv4(channels: int, width: int) -> nn.Sequential:
    """Pooling comes before the ReLU, which is the same function and faster."""
    blocks = [
        nn.Sequential(conv_norm(inputs, width), nn.MaxPool2d(2), nn.ReLU(inplace=True))
        for inputs in (channels, width, width, width)
    ]
    return nn.Sequential(*blocks, nn.Flatten())


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = conv_norm(inputs, outputs, stride=stride)
        self.second = conv_norm(outputs, outputs)
        self.shortcut = conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return (self.second(self.first(maps).relu()) + self.shortcut(maps)).relu()


def resnet10(width: int) -> nn.Sequential:
    stem = nn.Sequential(conv_norm(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    blocks = [Residual(width << max(i - 1, 0), width << i, 2 if i else 1) for i in range(4)]
    return nn.Sequential(stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def prototype_logits(features: Tensor, ways: int, shots: int) -> Tensor:
    """`features` is [..., images, d]: the support, class after class, and then the queries."""
    support, queries = features[..., : ways * shots, :], features[..., ways * shots :, :]
    prototypes = support.unflatten(-2, (ways, shots)).mean(-2)
    return -((queries.unsqueeze(-2) - prototypes.unsqueeze(-3)) ** 2).sum(-1)


def maml_weights(backbone: nn.Module, head: nn.Linear) -> tuple[list[Tensor], list[Tensor]]:
    """The weights that MAML adapts, and BatchNorm's scales and biases, which it does not."""
    weights = list(backbone.parameters())
    kernels = [weight for weight in weights if weight.ndim > 1]
    return [*kernels, head.weight, head.bias], [weight for weight in weights if weight.ndim == 1]


def maml_forward(fast: list[Tensor], norms: list[Tensor], maps: Tensor) -> Tensor:
    for kernel, scale, bias in zip(fast[:4], norms[::2], norms[1::2], strict=True):
        maps = functional.conv2d(maps, kernel, padding=1)
        maps = functional.batch_norm(maps, None, None, scale, bias, training=True)
        maps = functional.max_pool2d(maps, 2).relu()
    return functional.linear(maps.flatten(1), *fast[4:])


def maml_logits(
    fast: list[Tensor],
    norms: list[Tensor],
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    steps: int,
    rate: float,
    second_order: bool = True,
) -> Tensor:
    for _ in range(steps):
        loss = functional.cross_entropy(maml_forward(fast, norms, support), labels)
        gradient = torch.autograd.grad(loss, fast, create_graph=second_order)
        fast = [weight - rate * change for weight, change in zip(fast, gradient, strict=True)]
    return maml_forward(fast, norms, queries)
