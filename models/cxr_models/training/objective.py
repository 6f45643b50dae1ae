"""What training minimises."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cxr_models.architectures.classifier import Classifier
from cxr_models.training.batches import Batch
from cxr_models.training.devices import mixed_precision
from cxr_models.training.recipes import Plan

_SUBTYPE_WEIGHT = 0.4
_TEACHER_SHARE = 0.7
_MAP_WEIGHT = 2.0


@dataclass(frozen=True)
class Lessons:
    """What a teacher made of each unaugmented training case."""

    logits: Tensor
    maps: Tensor  #: [cases, channels, height, width]


def flag_odds(logits: Tensor) -> Tensor:
    return logits[:, 1:].logsumexp(1) - logits[:, 0]


class Objective(nn.Module):
    """A model with its loss, and any layer that only the loss needs."""

    def __init__(self, model: Classifier, plan: Plan, lessons: Lessons | None) -> None:
        super().__init__()
        self.model = model
        self._plan, self._lessons = plan, lessons
        if lessons:
            self.projection = nn.Conv2d(model.width, lessons.maps.shape[1], 1)
            nn.init.normal_(self.projection.weight, std=0.1 / model.width**0.5)

    def forward(self, batch: Batch) -> Tensor:
        with mixed_precision(batch.images.device):
            last_map = self.model.features(batch.images).float()
        logits = self.model.classify(last_map)
        if not self._plan.robust:
            return functional.cross_entropy(
                logits, batch.labels, label_smoothing=self._plan.smoothing
            )
        # Painted opacity is pneumonia of no stated cause, and the teacher never saw it.
        real = (~batch.painted).float()
        sick = (batch.labels > 0).float()
        cause = functional.one_hot(batch.labels, logits.shape[1])[:, 1:].float()
        loss = _binary_loss(flag_odds(logits), sick)
        extra = torch.zeros_like(loss)
        if self._lessons:
            taught = self._lessons.logits[batch.cases.cpu()].to(logits.device)
            loss = loss.lerp(
                _binary_loss(flag_odds(logits), flag_odds(taught).sigmoid()), _TEACHER_SHARE * real
            )
            cause = cause.lerp(taught[:, 1:].softmax(1), 0.5)
            extra += _MAP_WEIGHT * self._map_error(last_map, self._lessons, batch)
        extra += (
            _SUBTYPE_WEIGHT
            * sick
            * functional.cross_entropy(logits[:, 1:], cause, reduction="none")
        )
        return (loss + extra * real).mean()

    def _map_error(self, last_map: Tensor, lessons: Lessons, batch: Batch) -> Tensor:
        """Every cell must predict the teacher's features there, whatever style it was shown in."""
        grid = functional.affine_grid(batch.affines, list(last_map.shape), align_corners=False)
        maps = lessons.maps[batch.cases.cpu()].to(last_map.device, torch.float32)
        target = functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)
        error: Tensor = (self.projection(last_map) - target).square().mean((1, 2, 3))
        return error


def _binary_loss(odds: Tensor, truth: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(odds, truth, reduction="none")
