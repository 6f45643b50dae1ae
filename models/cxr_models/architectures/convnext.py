"""ConvNeXt-T (Liu et al., CVPR 2022) on one grey channel: the trunk of a teacher.

Attributes carry timm's names, so that its ImageNet weights load as they are.
"""

import torch
from torch import Tensor, nn

_STAGES = ((96, 3), (192, 3), (384, 9), (768, 3))  # Width and blocks.
_EPSILON = 1e-6


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Perceptron(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.fc2(nn.functional.gelu(self.fc1(x)))
        return output


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(width, width, 7, 1, 3, groups=width)
        self.norm = nn.LayerNorm(width, _EPSILON)
        self.mlp = Perceptron(width)
        self.gamma = nn.Buffer(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        change = self.mlp(self.norm(self.conv_dw(x).movedim(1, -1)))
        return torch.addcmul(x.movedim(1, -1), change, self.gamma.to(change.dtype)).movedim(-1, 1)


class ConvNeXt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        first = _STAGES[0][0]
        self.stem = nn.Sequential(nn.Conv2d(1, first, 4, 4), ChannelNorm(first, _EPSILON))
        self.stages = nn.ModuleList()
        for width, blocks in _STAGES:
            stage = nn.Sequential()
            if width > first:
                halve = ChannelNorm(width // 2, _EPSILON), nn.Conv2d(width // 2, width, 2, 2)
                stage.add_module("downsample", nn.Sequential(*halve))
            stage.add_module("blocks", nn.Sequential(*(Block(width) for _ in range(blocks))))
            self.stages.append(stage)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Each stage's map, finest first."""
        maps = [self.stem(image)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]
