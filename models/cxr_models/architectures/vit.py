"""DINOv2's ViT-S/14 (Oquab et al., TMLR 2024) on one grey channel: the trunk of a teacher.

Attributes carry timm's names, so that its weights load as they are.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, PATCH, CELLS = 384, 14, 12
_HEADS, _BLOCKS, _MIDDLE = 6, 12, 9
_EPSILON = 1e-6
#: Training looks at this share of the patches, faded ones last, and so takes half as long.
_TRAINED_SHARE = 0.55
_FADED = 0.05


class Perceptron(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.fc2(functional.gelu(self.fc1(x)))
        return output


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value)
        output: Tensor = self.proj(mixed.transpose(1, 2).flatten(2))
        return output


class Gain(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gamma = nn.Buffer(torch.ones(WIDTH))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attn, self.ls1 = nn.LayerNorm(WIDTH, _EPSILON), Attention(), Gain()
        self.norm2, self.mlp, self.ls2 = nn.LayerNorm(WIDTH, _EPSILON), Perceptron(WIDTH), Gain()

    def forward(self, x: Tensor) -> Tensor:
        x = torch.addcmul(x, self.attn(self.norm1(x)), self.ls1.gamma)
        return torch.addcmul(x, self.mlp(self.norm2(x)), self.ls2.gamma)


class VisionTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, WIDTH, PATCH, PATCH)
        self.summary = nn.Buffer(torch.zeros(1, 1, WIDTH))
        self.places = nn.Buffer(torch.zeros(1, WIDTH, CELLS, CELLS))
        self.blocks = nn.Sequential(*(Block() for _ in range(_BLOCKS)))
        self.norm = nn.LayerNorm(WIDTH, _EPSILON)

    def forward(self, image: Tensor) -> list[Tensor]:
        """A middle map and the last. The last has the summary token beside each cell's own.

        In training they are one column of the patches that were drawn.
        """
        tokens = (self.patches(image) + self.places).flatten(2).mT
        weight = (functional.avg_pool2d(image.abs(), PATCH).flatten(2).mT > _FADED).float()
        if self.training:
            drawn = (weight + torch.rand_like(weight)).topk(int(_TRAINED_SHARE * CELLS**2), 1)
            tokens = tokens.take_along_dim(drawn.indices, 1)
            weight = torch.ones_like(drawn.values)
        tokens = torch.cat([self.summary.expand(len(image), -1, -1), tokens], 1)
        middle = self.blocks[:_MIDDLE](tokens)
        last = self.norm(self.blocks[_MIDDLE:](middle))
        cells = last[:, 1:] * weight / weight.mean(1, keepdim=True).clamp(min=_EPSILON)
        maps = self.norm(middle)[:, 1:], torch.cat([last[:, :1].expand_as(cells), cells], 2)
        return [each.mT.unflatten(2, (-1, 1 if self.training else CELLS)) for each in maps]
