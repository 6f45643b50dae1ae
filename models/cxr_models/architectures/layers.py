"""Layers and small stacks that several networks use."""

import torch
from torch import Tensor, nn

#: CPU kernels work on this many channels at once.
_VECTOR = 16


class GroupedConv(nn.Conv2d):
    """A convolution that trains several times faster than PyTorch's when its groups are narrow."""

    def merged(self) -> tuple[Tensor, int]:
        """The same kernel as fewer, wider groups padded with zeros, and the number of those."""
        width = self.weight.shape[1]
        if self.groups == 1 or _VECTOR % width:
            return self.weight, self.groups
        count = _VECTOR // width
        diagonal = torch.eye(count, device=self.weight.device)[:, None, :, None, None, None]
        blocks = self.weight.reshape(-1, count, width, 1, width, *self.kernel_size) * diagonal
        return blocks.reshape(-1, _VECTOR, *self.kernel_size), self.groups // count

    def forward(self, x: Tensor) -> Tensor:
        # 3x3 depthwise is the one narrow case that has a fast kernel already.
        if not self.training or x.is_cuda or self.weight.shape[1:] == (1, 3, 3):
            return super().forward(x)
        weight, groups = self.merged()
        return nn.functional.conv2d(x, weight, self.bias, self.stride, self.padding, 1, groups)


def convolution(inputs: int, outputs: int, kernel: int, stride: int, groups: int) -> nn.Conv2d:
    """Same-padded, without bias."""
    layer = GroupedConv if groups > 1 else nn.Conv2d
    return layer(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


def conv_norm(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """A convolution and its batch normalisation."""
    return nn.Sequential(
        convolution(inputs, outputs, kernel, stride, groups), nn.BatchNorm2d(outputs)
    )


def conv_norm_relu(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """`conv_norm`, then a ReLU."""
    return conv_norm(inputs, outputs, kernel, stride).append(nn.ReLU(inplace=True))
