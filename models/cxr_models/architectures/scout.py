"""The chest check's network: what kind of image this is, and where its lungs are."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from cxr_models.architectures.layers import conv_norm, conv_norm_relu
from cxr_models.architectures.resnet import ResNet18
from cxr_models.chest_check import Kind

_EMBEDDING = 256
_DECODER = 32


class Scout(nn.Module):
    """Three ResNet-18 stages with a feature-pyramid decoder."""

    centre: Tensor
    whitening: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.trunk = ResNet18(stages=3)
        self.lateral = nn.ModuleList(conv_norm(width, _DECODER, 1) for width in (64, 128, 256))
        self.merge = nn.ModuleList(conv_norm_relu(_DECODER, _DECODER, 3) for _ in range(2))
        self.lungs = nn.Conv2d(_DECODER, 1, 1)
        self.kind = nn.Linear(_EMBEDDING, len(Kind))
        self.child = nn.Linear(_EMBEDDING, 1)
        # Fitted after training, to measure the Mahalanobis distance from known chests.
        self.register_buffer("centre", torch.zeros(_EMBEDDING))
        self.register_buffer("whitening", torch.eye(_EMBEDDING))

    def embed(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled features, and lung logits at a quarter of the input's size."""
        maps = self.trunk(image)
        x = self.lateral[2](maps[2])
        for level in (1, 0):
            x = self.merge[level](interpolate(x, scale_factor=2) + self.lateral[level](maps[level]))
        return maps[2].mean((2, 3)), self.lungs(x)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The outputs that `chest_check.OUTPUTS` names."""
        embedding, lungs = self.embed(image)
        distance = ((embedding - self.centre) @ self.whitening).square().mean(1).sqrt()
        return self.kind(embedding).softmax(1), distance, self.child(embedding).sigmoid(), lungs
