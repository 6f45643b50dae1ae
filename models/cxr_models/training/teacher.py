"""A network that learns quickly from general-purpose weights, and then teaches the four.

Three of the four have no pretrained weights, and some thousands of noisy labels are too little to
learn from.
"""

from torch import Tensor, nn

from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.resnet import ResNet18
from cxr_models.training import pretrained


class _LastMap(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = ResNet18()
        pretrained.start_resnet18(self.trunk)

    def forward(self, image: Tensor) -> Tensor:
        last: Tensor = self.trunk(image)[-1]
        return last


class Teacher(Classifier):
    """ImageNet's ResNet-18."""

    features: _LastMap

    def __init__(self, outputs: int) -> None:
        super().__init__(_LastMap(), 512, nn.Linear(512, outputs))

    def maps(self, image: Tensor) -> list[Tensor]:
        """The last two."""
        return list(self.features.trunk(image)[-2:])
