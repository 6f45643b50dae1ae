"""What training minimises."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cxr_models.architectures.classifier import Classifier
from cxr_models.training.batches import Batch
from cxr_models.training.devices import mixed_precision
from cxr_models.training.lessons import Lessons
from cxr_models.training.recipes import Plan

_SUBTYPE_WEIGHT = 0.4
_TEACHER_SHARE = 0.8
_MAP_WEIGHT = 2.0
#: Softening both sides lets the teachers' surer answers count, and not only their doubts.
_TEMPERATURE = 2.0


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
        # Painted opacity is pneumonia of no stated cause, and is in no lesson.
        unpainted, sick = (~batch.painted).float(), (batch.labels > 0).float()
        cause = functional.one_hot(batch.labels, logits.shape[1])[:, 1:].float()
        loss = _loss(logits, sick, cause, sick * unpainted)
        if self._lessons:
            taught = self._lessons.logits[batch.cases.cpu()].to(logits.device)
            odds = flag_odds(taught)
            imitation = _TEMPERATURE**2 * _loss(
                logits / _TEMPERATURE,
                (odds / _TEMPERATURE).sigmoid(),
                (taught[:, 1:] / _TEMPERATURE).softmax(1),
                odds.sigmoid(),
            )
            loss = loss.lerp(imitation, torch.where(batch.blended, 1, _TEACHER_SHARE * unpainted))
            loss += _MAP_WEIGHT * unpainted * self._map_error(last_map, self._lessons, batch)
        return loss.mean()

    def _map_error(self, last_map: Tensor, lessons: Lessons, batch: Batch) -> Tensor:
        """Every cell must predict the teachers' features there, whatever style it was shown in."""
        grid = functional.affine_grid(batch.affines, list(last_map.shape), align_corners=False)
        maps = lessons.maps[batch.cases.cpu()].to(last_map.device, torch.float32)
        target = functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)
        error: Tensor = (self.projection(last_map) - target).square().mean((1, 2, 3))
        return error


def _loss(logits: Tensor, sick: Tensor, cause: Tensor, cause_matters: Tensor) -> Tensor:
    flag = functional.binary_cross_entropy_with_logits(flag_odds(logits), sick, reduction="none")
    subtype = functional.cross_entropy(logits[:, 1:], cause, reduction="none")
    return flag + _SUBTYPE_WEIGHT * cause_matters * subtype
