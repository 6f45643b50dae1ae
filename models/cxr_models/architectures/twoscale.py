"""2Scale (doi:10.1007/s11042-023-14960-7): one AlexNet on the image and one on its LBP, fused.

The paper does not say where the branches join. Here they are pooled and share one three-layer
head: two full AlexNet heads would add 108M parameters.
"""

import torch
from torch import Tensor, nn

from cxr_models.architectures.classifier import Classifier

#: Outputs, kernel, stride, padding, and whether a max pool follows.
CONVOLUTIONS = (
    (64, 11, 4, 2, True),
    (192, 5, 1, 2, True),
    (384, 3, 1, 1, False),
    (256, 3, 1, 1, False),
    (256, 3, 1, 1, False),
)


def alexnet() -> nn.Sequential:
    """AlexNet's five convolutions, on one channel."""
    layers = nn.Sequential()
    inputs = 1
    for outputs, kernel, stride, padding, pooled in CONVOLUTIONS:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding)
        nn.init.kaiming_normal_(convolution.weight)
        layers.extend([nn.Sequential(convolution), nn.ReLU(inplace=True)])
        if pooled:
            layers.append(nn.MaxPool2d(3, 2))
        inputs = outputs
    return layers


class Branches(nn.Module):
    """Takes the image in channel 0 and its local binary pattern in channel 1."""

    def __init__(self) -> None:
        super().__init__()
        self.image = alexnet()
        self.pattern = alexnet()

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.image(x[:, :1]), self.pattern(x[:, 1:])], 1)


class TwoScale(Classifier):
    def __init__(self, classes: int) -> None:
        super().__init__(
            Branches(),
            512,
            *(nn.Dropout(0.5), nn.Linear(512, 1024), nn.ReLU()),
            *(nn.Dropout(0.5), nn.Linear(1024, 1024), nn.ReLU()),
            nn.Linear(1024, classes),
        )
