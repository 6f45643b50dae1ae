"""What training minimises."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cxr_models.architectures.classifier import Classifier
from cxr_models.training.batches import Batch
from cxr_models.training.devices import mixed_precision
from cxr_models.training.distillation import SoftTargets
from cxr_models.training.recipes import Plan
from cxr_models.training.targets import Targets

_TEACHER_SHARE = 0.6
_MAP_WEIGHT = 2.0
_PLACE_WEIGHT = 0.4
#: A cell's activation is in units of log-odds, and spreads over several.
_PLACE_TEMPERATURE = 3.0
#: Softening both sides lets the teacher's surer answers count, and not only its doubts.
_TEMPERATURE = 2.0


class Objective(nn.Module):
    """A model with its loss, and any layer that only the loss needs."""

    weights: Tensor
    kinds: Tensor

    def __init__(
        self, model: Classifier, plan: Plan, targets: Targets, teacher: SoftTargets | None = None
    ) -> None:
        super().__init__()
        self.model, self.targets, self.teacher, self._plan = model, targets, teacher, plan
        self.register_buffer("weights", torch.from_numpy(targets.weights))
        self.register_buffer("kinds", torch.from_numpy(targets.kinds))
        if teacher and teacher.maps is not None:
            self.projection = nn.Conv2d(model.width, teacher.maps.shape[1], 1)
            nn.init.normal_(self.projection.weight, std=0.1 / model.width**0.5)

    def forward(self, batch: Batch) -> Tensor:
        with mixed_precision(batch.images.device):
            last_map = self.model.features(batch.images).float()
        hidden = self.model.head[:-1](last_map.mean((2, 3)))
        logits = self.model.head[-1](hidden)
        if not self._plan.robust:
            return label_loss(logits, batch.labels, self._plan.smoothing).sum(1).mean()
        # The source gives a kind away, so its labels must not shape what the others share.
        logits = torch.where(self.kinds, self.model.head[-1](hidden.detach()), logits)
        loss = label_loss(logits, batch.labels, self._plan.smoothing) * batch.trust[:, None]
        if self.teacher:
            taught = self.teacher.logits[batch.chests.cpu()].to(logits.device)
            imitation = label_loss(logits / _TEMPERATURE, (taught / _TEMPERATURE).sigmoid())
            share = torch.where(batch.labels.isnan(), 1, _TEACHER_SHARE)
            loss = loss.lerp(
                _TEMPERATURE**2 * imitation, share * ~taught.isnan() * ~batch.painted[:, None]
            )
        total = loss @ self.weights + _PLACE_WEIGHT * self._place_error(last_map, batch)
        return (total + _MAP_WEIGHT * ~batch.painted * self._map_error(last_map, batch)).mean()

    def _map_error(self, last_map: Tensor, batch: Batch) -> Tensor:
        """Every cell must predict the teacher's features there, whatever style it was shown in."""
        if not self.teacher or self.teacher.maps is None:
            return last_map.new_zeros(())
        maps = self.teacher.maps[batch.chests.cpu()].to(last_map.device, torch.float32)
        grid = functional.affine_grid(batch.affines, list(last_map.shape), align_corners=False)
        wanted = functional.grid_sample(
            maps, grid / self.teacher.extent, padding_mode="border", align_corners=False
        )
        error: Tensor = (self.projection(last_map) - wanted).square().mean((1, 2, 3))
        return error

    def _place_error(self, last_map: Tensor, batch: Batch) -> Tensor:
        """The cells that raise a finding's score must lie where it is known to be."""
        with torch.no_grad():
            slopes = self.model.slopes(last_map.mean((2, 3)))
        activation = (slopes @ last_map.flatten(2)) / _PLACE_TEMPERATURE
        places = functional.adaptive_avg_pool2d(batch.places, last_map.shape[2]).flatten(2)
        places = places / places.sum(2, keepdim=True).clamp(min=1e-3)
        return -(places * activation.log_softmax(2)).sum(2) @ self.weights


def label_loss(logits: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
    """Cross-entropy of each output, and zero where its label is unknown."""
    smoothed = labels.nan_to_num() * (1 - smoothing) + smoothing / 2
    loss = functional.binary_cross_entropy_with_logits(logits, smoothed, reduction="none")
    return loss * ~labels.isnan()
