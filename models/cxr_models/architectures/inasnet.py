"""INASNET (doi:10.1016/j.isatra.2022.02.033): an Inception path beside a NASNet path.

The paper gives the topology only. Every size is chosen here, and the cells are NASNet-A's
(Zoph et al., CVPR 2018).
"""

import torch
from torch import Tensor, nn

from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.layers import conv_norm, conv_norm_relu, convolution


class Inception(nn.Module):
    def __init__(
        self, inputs: int, one: int, three: tuple[int, int], five: tuple[int, int], pooled: int
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [
                conv_norm_relu(inputs, one, 1),
                conv_norm_relu(inputs, three[0], 1) + conv_norm_relu(*three, 3),
                conv_norm_relu(inputs, five[0], 1) + conv_norm_relu(*five, 5),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), conv_norm_relu(inputs, pooled, 1)),
            ]
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


def _separable(width: int, kernel: int, stride: int = 1) -> nn.Sequential:
    layers = nn.Sequential()
    for step in (stride, 1):
        depthwise = convolution(width, width, kernel, step, groups=width)
        layers.extend([nn.ReLU(), depthwise, *conv_norm(width, width, 1)])
    return layers


def _projection(inputs: int, width: int, halve: bool = False) -> nn.Sequential:
    pool = [nn.AvgPool2d(2)] if halve else []
    return nn.Sequential(*pool, nn.ReLU(), *conv_norm(inputs, width, 1))


class NormalCell(nn.Module):
    """Takes the last two outputs, `h` and the larger `p`, and gives 6 * width channels."""

    def __init__(self, h_inputs: int, p_inputs: int, width: int) -> None:
        super().__init__()
        self.h = _projection(h_inputs, width)
        self.p = _projection(p_inputs, width, halve=True)
        self.separable = nn.ModuleList(_separable(width, kernel) for kernel in (5, 3, 5, 3, 3))
        self.average = nn.AvgPool2d(3, 1, 1)

    def forward(self, h: Tensor, p: Tensor) -> Tensor:
        h, p, sep = self.h(h), self.p(p), self.separable
        sums = [
            sep[0](h) + sep[1](p),
            sep[2](p) + sep[3](p),
            self.average(h) + p,
            2 * self.average(p),
            sep[4](h) + h,
        ]
        return torch.cat([p, *sums], 1)


class ReductionCell(nn.Module):
    """Takes the last two outputs and gives 4 * width channels at half the size of `h`."""

    def __init__(self, h_inputs: int, p_inputs: int, width: int, halve_p: bool = False) -> None:
        super().__init__()
        self.h = _projection(h_inputs, width)
        self.p = _projection(p_inputs, width, halve_p)
        self.separable = nn.ModuleList(_separable(width, kernel, 2) for kernel in (5, 7, 7, 5))
        self.refine = _separable(width, 3)
        self.maximum = nn.MaxPool2d(3, 2, 1)
        self.strided_average = nn.AvgPool2d(3, 2, 1)
        self.average = nn.AvgPool2d(3, 1, 1)

    def forward(self, h: Tensor, p: Tensor) -> Tensor:
        h, p, sep = self.h(h), self.p(p), self.separable
        peaks = self.maximum(h)
        a = sep[0](h) + sep[1](p)
        b = peaks + sep[2](p)
        sums = [self.strided_average(h) + sep[3](p), self.average(a) + b, self.refine(a) + peaks]
        return torch.cat([b, *sums], 1)


class Paths(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inception = nn.Sequential(
            conv_norm_relu(1, 32, 3, 2),
            conv_norm_relu(32, 64, 3, 2),
            Inception(64, 32, (48, 64), (8, 16), 16),
            nn.MaxPool2d(3, 2, 1),
            Inception(128, 64, (96, 128), (16, 32), 32),
            nn.MaxPool2d(3, 2, 1),
            Inception(256, 128, (128, 192), (32, 96), 64),
        )
        self.stem = conv_norm(1, 32, 3, 2)
        self.cells = nn.ModuleList(
            [
                ReductionCell(32, 32, 16),
                ReductionCell(64, 32, 32, halve_p=True),
                NormalCell(128, 64, 32),
                ReductionCell(192, 128, 64),
                NormalCell(256, 192, 64),
            ]
        )

    def forward(self, image: Tensor) -> Tensor:
        h = p = self.stem(image)
        for cell in self.cells:
            h, p = cell(h, p), h
        return torch.cat([self.inception(image), h.relu()], 1)


def _dense_block(inputs: int, outputs: int) -> list[nn.Module]:
    dense = nn.Linear(inputs, outputs, bias=False)
    return [dense, nn.BatchNorm1d(outputs), nn.ReLU(), nn.Dropout(0.3)]


class INASNET(Classifier):
    def __init__(self, classes: int) -> None:
        head = [*_dense_block(864, 256), *_dense_block(256, 128), nn.Linear(128, classes)]
        super().__init__(Paths(), 864, *head)
