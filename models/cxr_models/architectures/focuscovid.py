"""FocusCovid (doi:10.1007/s12530-021-09385-2): residual, squeeze-excitation and strided blocks.

The paper reports 2,940,122 parameters. No reading of its text gives exactly that; this one is
0.7% short.
"""

from torch import Tensor, nn

from cxr_models.architectures.classifier import Classifier

#: The widths of each group's residual block and of its strided block.
GROUPS = ((16, 32), (64, 64), (128, 128), (256, 256))
SQUEEZE_RATIO = 16


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    nn.init.kaiming_normal_(layer.weight)
    return layer


def _norm_relu(width: int) -> tuple[nn.Module, nn.Module]:
    return nn.BatchNorm2d(width), nn.ReLU(inplace=True)


class Residual(nn.Module):
    """Two 3x3 convolutions and a shortcut. The strided form is pre-activated."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(_norm_relu(inputs) if stride > 1 else ()),
            _convolution(inputs, outputs, stride=stride),
            *_norm_relu(outputs),
            _convolution(outputs, outputs),
        )
        same_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same_shape else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.body(x) + self.shortcut(x)
        return output


class SqueezeExcitation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Linear(width, width // SQUEEZE_RATIO, bias=False),
            nn.ReLU(),
            nn.Linear(width // SQUEEZE_RATIO, width, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        gate: Tensor = self.gate(x.mean((2, 3)))
        return x * gate[:, :, None, None]


class FocusCovid(Classifier):
    def __init__(self, classes: int) -> None:
        inputs = 16
        features = nn.Sequential(_convolution(1, inputs), *_norm_relu(inputs))
        for width, outputs in GROUPS:
            features.append(Residual(inputs, width, stride=1))
            features.append(SqueezeExcitation(width))
            features.append(Residual(width, outputs, stride=2))
            inputs = outputs
        super().__init__(
            features,
            inputs,
            *(nn.Linear(inputs, 128), nn.ReLU(), nn.Dropout(0.2)),
            *(nn.Linear(128, 64), nn.ReLU(), nn.Dropout(0.2)),
            nn.Linear(64, classes),
        )
