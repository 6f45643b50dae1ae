"""CResNeXt (doi:10.1007/s11042-023-14960-7): a narrowed ResNeXt-50 with a 3x3 stem.

The paper gives the stem, the cardinality, the last stage and a total of 18M parameters. The widths
of the first three stages, and LeakyReLU's slope, are chosen here.
"""

from torch import Tensor, nn

from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.layers import conv_norm

CARDINALITY = 32
STEM_WIDTH = 32
#: Blocks, grouped width and stride. A block's output is twice its grouped width.
STAGES = ((3, 64, 1), (4, 128, 2), (6, 384, 2), (3, 1024, 2))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.reduce = conv_norm(inputs, width, 1)
        self.grouped = conv_norm(width, width, 3, stride, CARDINALITY)
        self.expand = conv_norm(width, 2 * width, 1)
        same_shape = inputs == 2 * width and stride == 1
        self.shortcut = nn.Sequential() if same_shape else conv_norm(inputs, 2 * width, 1, stride)
        self.activate = nn.LeakyReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        y = self.activate(self.grouped(self.activate(self.reduce(x))))
        output: Tensor = self.activate(self.expand(y) + self.shortcut(x))
        return output


class CResNeXt(Classifier):
    def __init__(self, classes: int) -> None:
        stem = conv_norm(1, STEM_WIDTH, 3, 2).extend([nn.LeakyReLU(), nn.MaxPool2d(3, 2, 1)])
        features = nn.Sequential(stem)
        inputs = STEM_WIDTH
        for blocks, width, stride in STAGES:
            first = Bottleneck(inputs, width, stride)
            inputs = 2 * width
            rest = (Bottleneck(inputs, width, 1) for _ in range(blocks - 1))
            features.append(nn.Sequential(first, *rest))
        super().__init__(features, inputs, nn.Linear(inputs, classes))
