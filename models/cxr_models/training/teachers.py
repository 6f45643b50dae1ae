"""Networks that learn quickly from general-purpose weights, and then teach the four.

Three of the four have no pretrained weights, and a few thousand noisy labels are too little to
learn from. The teachers are unlike each other, so that what misleads one is outvoted.
"""

from collections.abc import Callable

from torch import Tensor, nn

from cxr_models.architectures import vit
from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.resnet import ResNet18
from cxr_models.training import pretrained

_FROZEN_BLOCKS = 2
_PACE_OF_AN_EARLIER_BLOCK = 0.85


class _LastMap(nn.Module):
    def __init__(self, trunk: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk

    def forward(self, image: Tensor) -> Tensor:
        last: Tensor = self.trunk(image)[-1]
        return last


class Teacher(Classifier):
    def __init__(
        self, trunk: nn.Module, width: int, components: tuple[int, int], *head: nn.Module
    ) -> None:
        super().__init__(_LastMap(trunk), width, *head)
        self.components = components  #: how many principal ones it teaches of each of its `maps`

    def maps(self, image: Tensor) -> list[Tensor]:
        """The last two."""
        assert isinstance(self.features, _LastMap)
        return list(self.features.trunk(image)[-2:])


def _blank(inputs: int, outputs: int) -> nn.Linear:
    """A head that starts with no opinion, so that its first errors do not spoil the trunk."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    return layer


def _resnet(outputs: int) -> Teacher:
    trunk = ResNet18()
    pretrained.start_resnet18(trunk)
    return Teacher(trunk, 512, (24, 12), nn.Linear(512, outputs))


def _dinov2(outputs: int) -> Teacher:
    trunk, head = vit.VisionTransformer(), _blank(2 * vit.WIDTH, outputs)
    pretrained.start_dinov2(trunk)
    trunk.requires_grad_(False)
    trained = trunk.blocks[_FROZEN_BLOCKS:].requires_grad_()
    teacher = Teacher(trunk, 2 * vit.WIDTH, (28, 6), head)
    teacher.paces = {head: 10} | {
        block: _PACE_OF_AN_EARLIER_BLOCK**after
        for after, block in enumerate(list(trained.children())[::-1])
    }
    return teacher


#: Each takes the number of outputs. `recipes` gives them different views.
TEACHERS: dict[str, Callable[[int], Teacher]] = {"resnet": _resnet, "dinov2": _dinov2}
