"""The shape that all four networks share."""

from torch import Tensor, nn


class Classifier(nn.Module):
    """Convolutional `features`, global average pooling, then a dense `head`."""

    def __init__(self, features: nn.Module, width: int, *head: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.width = width  #: channels of the last map
        self.head = nn.Sequential(*head)
        self.paces: dict[nn.Module, float] = {}  #: parts that learn at a multiple of the rate

    def forward(self, image: Tensor) -> Tensor:
        return self.classify(self.features(image))

    def classify(self, last_map: Tensor) -> Tensor:
        logits: Tensor = self.head(last_map.mean((2, 3)))
        return logits
