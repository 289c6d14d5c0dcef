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


class Pooled(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        layers = [conv_norm(inputs, outputs)]
        for _ in range(2):
            layers += [nn.LeakyReLU(0.1, inplace=True), conv_norm(outputs, outputs)]
        self.residual, self.shortcut = nn.Sequential(*layers), conv_norm(inputs, outputs, 1)

    def forward(self, maps: Tensor) -> Tensor:
        pooled = functional.max_pool2d(self.residual(maps) + self.shortcut(maps), 2)
        return functional.leaky_relu(pooled, 0.1)


def resnet12(channels: int, width: int) -> nn.Sequential:
    """Without dropout."""
    widths = channels, *(int(width * factor) for factor in (1, 2.5, 5, 10))
    return nn.Sequential(*map(Pooled, widths, widths[1:]), nn.Flatten())


def ridge_logits(features: Tensor, ways: int, shots: int) -> Tensor:
    support, queries, labels, identity = _parts(features, ways, shots)
    return queries @ support.mT @ torch.linalg.solve(support @ support.mT + 50 * identity, labels)


def svm_logits(features: Tensor, ways: int, shots: int) -> Tensor:
    """Crammer and Singer's dual, through `qpth`, with MetaOptNet's 15 iterations."""
    from qpth.qp import QPFunction

    support, queries, labels, identity = _parts(features, ways, shots)
    classes = torch.eye(ways, device=features.device)
    quadratic = torch.kron((support @ support.mT + identity).contiguous(), classes[None])
    flat, sums = labels.flatten(1), torch.kron(identity, torch.ones_like(classes[:1]))
    bounds = torch.kron(identity, classes), 0.1 * flat, sums, torch.zeros_like(identity[0])
    solve = QPFunction(verbose=-1, maxIter=15, check_Q_spd=False)
    return queries @ support.mT @ solve(quadratic, -flat, *bounds).view_as(labels)


def _parts(features: Tensor, ways: int, shots: int) -> tuple[Tensor, ...]:
    size, device = ways * shots, features.device
    labels = torch.eye(ways, device=device).repeat_interleave(shots, 0).repeat(len(features), 1, 1)
    return features[:, :size], features[:, size:], labels, torch.eye(size, device=device)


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
