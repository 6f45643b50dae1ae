"""A ResNet-18 that learns quickly from ImageNet weights, and then teaches the four.

Three of them have no pretrained weights, and a few thousand labels are too little to learn from.
A teacher's map of features says far more about each image than its label does.
"""

import numpy as np
import torch
from torch import Tensor, nn

from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.resnet import ResNet18
from cxr_models.preprocessing import FIELD_SIDE
from cxr_models.training.dataset import Dataset
from cxr_models.training.devices import mixed_precision
from cxr_models.training.objective import Lessons
from cxr_models.training.recipes import TEACHER

#: Principal components kept from the third stage and the fourth.
_COMPONENTS = (48, 16)
_BATCH = 32
_BASIS_CASES = 512


class _LastStage(nn.Module):
    def __init__(self, trunk: ResNet18) -> None:
        super().__init__()
        self.trunk = trunk

    def forward(self, image: Tensor) -> Tensor:
        last: Tensor = self.trunk(image)[-1]
        return last


class Teacher(Classifier):
    def __init__(self, classes: int) -> None:
        super().__init__(_LastStage(ResNet18()), 512, nn.Linear(512, classes))

    @property
    def trunk(self) -> ResNet18:
        assert isinstance(self.features, _LastStage)
        return self.features.trunk

    @torch.no_grad()
    def lessons(self, data: Dataset) -> Lessons:
        self.eval()
        sample = np.random.default_rng(0).permutation(len(data))[:_BASIS_CASES]
        bases = [
            _principal_components(maps, count)
            for maps, count in zip(self._stages(data, sample.tolist()), _COMPONENTS, strict=True)
        ]
        logits, maps = [], []
        for cases in torch.split(torch.arange(len(data)), _BATCH):
            third, fourth = self._stages(data, cases.tolist())
            logits.append(self.classify(fourth).cpu())
            parts = [
                ((stage.movedim(1, -1) - mean) @ basis).movedim(-1, 1)
                for stage, (mean, basis) in zip((third, fourth), bases, strict=True)
            ]
            parts[1] = nn.functional.interpolate(parts[1], third.shape[2:], mode="bilinear")
            maps.append(torch.cat(parts, 1).half().cpu())
        return Lessons(torch.cat(logits), torch.cat(maps))

    def _stages(self, data: Dataset, cases: list[int]) -> list[Tensor]:
        """The last two maps, averaged with their mirror images' since students see both."""
        device = next(self.parameters()).device
        images = np.stack([data.cases[case].input(TEACHER, FIELD_SIDE) for case in cases])
        stages: list[list[Tensor]] = [[], []]
        for batch in torch.split(torch.from_numpy(images).to(device), _BATCH):
            with mixed_precision(device):
                plain, mirrored = self.trunk(batch)[2:], self.trunk(batch.flip(3))[2:]
            for stage, one, other in zip(stages, plain, mirrored, strict=True):
                stage.append((one.float() + other.float().flip(3)) / 2)
        return [torch.cat(stage) for stage in stages]


def _principal_components(maps: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean at each place, which says nothing of the image, and a half-whitening basis."""
    mean = maps.mean(0).movedim(0, -1)
    variances, vectors = torch.linalg.eigh((maps.movedim(1, -1) - mean).flatten(0, 2).T.cov())
    deviations = variances[-count:].clamp(min=1e-8).sqrt()
    return mean, vectors[:, -count:] / (deviations * deviations.mean()).sqrt()
