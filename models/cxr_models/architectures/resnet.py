"""ResNet-18 (He et al., CVPR 2016) on one grey channel: for the chest check and the teacher.

Attributes carry timm's names, so that its ImageNet weights load as they are.
"""

from torch import Tensor, nn

_WIDTHS = (64, 64, 128, 256, 512)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    """The first `stages` of the four."""

    def __init__(self, stages: int = 4) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.stage_names = [f"layer{number + 1}" for number in range(stages)]
        for name, inputs, outputs in zip(self.stage_names, _WIDTHS, _WIDTHS[1:], strict=False):
            stage = nn.Sequential(BasicBlock(inputs, outputs), BasicBlock(outputs, outputs))
            self.add_module(name, stage)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Each stage's map, finest first."""
        x = self.pool(self.bn1(self.conv1(image)).relu_())
        maps = []
        for name in self.stage_names:
            x = self.get_submodule(name)(x)
            maps.append(x)
        return maps
