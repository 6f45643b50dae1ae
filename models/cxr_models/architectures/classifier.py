"""The shape that all four networks share."""

import torch
from torch import Tensor, nn


class Classifier(nn.Module):
    """Convolutional `features`, global average pooling, then a dense `head`."""

    def __init__(self, features: nn.Module, width: int, *head: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.width = width  #: channels of the last map
        self.head = nn.Sequential(*head)

    def forward(self, image: Tensor) -> Tensor:
        return self.classify(self.features(image))

    def classify(self, last_map: Tensor) -> Tensor:
        """The logits, from the output of `features`."""
        logits: Tensor = self.head(last_map.mean((2, 3)))
        return logits

    def slopes(self, pooled: Tensor) -> Tensor:
        """[images, outputs, width]: each logit's gradient by the last map's mean, as when serving.

        It is the chain of the head's weights and ReLU masks, so it needs no backward pass.
        """
        values = [pooled]
        for layer in self.head[:-1]:
            if isinstance(layer, nn.BatchNorm1d):
                statistics = layer.running_mean, layer.running_var
                values.append(
                    nn.functional.batch_norm(values[-1], *statistics, layer.weight, layer.bias)
                )
            else:
                values.append(values[-1] if isinstance(layer, nn.Dropout) else layer(values[-1]))
        # The zeros give it the batch's size.
        slopes: Tensor = self.last_layer.weight + torch.zeros_like(pooled[:, :1, None])
        for layer, value in reversed(list(zip(self.head[:-1], values, strict=False))):
            if isinstance(layer, nn.Linear):
                slopes = slopes @ layer.weight
            elif isinstance(layer, nn.ReLU):
                slopes = slopes * (value[:, None] > 0)
            elif isinstance(layer, nn.BatchNorm1d) and layer.running_var is not None:
                slopes = slopes * layer.weight * (layer.running_var + layer.eps).rsqrt()
        return slopes

    @property
    def last_layer(self) -> nn.Linear:
        layer = self.head[-1]
        assert isinstance(layer, nn.Linear)
        return layer

    def keep_outputs(self, count: int) -> None:
        """Drop all but the first `count`."""
        layer = self.last_layer
        layer.weight, layer.bias = (
            nn.Parameter(layer.weight[:count].clone()),
            nn.Parameter(layer.bias[:count].clone()),
        )
        layer.out_features = count
