"""What the teacher makes of each chest. A map of features says far more than a label does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cxr_models.preprocessing import FIELD_SIDE, VIEW_SIDES
from cxr_models.runtime import open_graph
from cxr_models.scoring import log_odds
from cxr_models.training.dataset import Chest
from cxr_models.training.devices import mixed_precision
from cxr_models.training.options import Progress, ProgressCallback
from cxr_models.training.targets import Targets
from cxr_models.training.teacher import Teacher
from cxr_models.version import ModelVersion
from cxr_models.version.manifest import InputRecipe

_BATCH = 16
_BASIS_CHESTS = 256
_CELLS = 10
_COMPONENTS = (24, 12)  #: the principal ones that are taught, of each of the teacher's maps


@dataclass(frozen=True)
class SoftTargets:
    """Of each unaugmented chest."""

    logits: Tensor  #: [chests, outputs], with NaN where the teacher has nothing to say
    maps: Tensor | None = None  #: [chests, channels, height, width]
    extent: float = 1  #: the share of the lung field's side that the maps span


@torch.no_grad()
def distil(
    teacher: Teacher, recipe: InputRecipe, targets: Targets, progress: ProgressCallback
) -> SoftTargets:
    """A teacher's scores, and the principal components of its last two maps."""
    chests = targets.data.chests
    sample = [
        chests[at] for at in np.random.default_rng(0).permutation(len(chests))[:_BASIS_CHESTS]
    ]
    stages = zip(*_maps(teacher.eval(), recipe, sample), strict=True)
    bases = [
        _principal_components(torch.cat(stage), count)
        for stage, count in zip(stages, _COMPONENTS, strict=True)
    ]
    logits, reduced = [], []
    for maps in _maps(teacher, recipe, chests):
        parts = [
            ((each.movedim(1, -1) - mean) @ basis).movedim(-1, 1)
            for each, (mean, basis) in zip(maps, bases, strict=True)
        ]
        alike = [nn.functional.interpolate(part, _CELLS, mode="bilinear") for part in parts]
        logits.append(teacher.classify(maps[-1]).cpu())
        reduced.append(torch.cat(alike, 1).half().cpu())
        progress(Progress("distilling the teacher", min(1, len(logits) * _BATCH / len(chests))))
    scores = torch.cat(logits)
    scores[:, torch.from_numpy(targets.kinds)] = torch.nan  # It saw too few sources to tell them.
    return SoftTargets(scores, torch.cat(reduced), VIEW_SIDES[recipe.view] / FIELD_SIDE)


def remember(version: ModelVersion, name: str, targets: Targets) -> SoftTargets:
    """A network's own scores, so that fine-tuning does not undo a finding that has no labels."""
    network, graph = version.manifest.networks[name], open_graph(version.graph(name))
    outputs = [
        graph(c.input(network.input)[None])[network.scores_output] for c in targets.data.chests
    ]
    odds = log_odds(np.concatenate(outputs), network.activation)
    logits = np.full(targets.labels.shape, np.nan, np.float32)
    for key, output in network.outputs.items():
        if key in targets.keys:
            logits[:, targets.keys.index(key)] = odds[:, output.index]
    return SoftTargets(torch.from_numpy(np.where(np.isnan(targets.labels), logits, np.nan)))


def _maps(teacher: Teacher, recipe: InputRecipe, chests: Sequence[Chest]) -> Iterator[list[Tensor]]:
    device = next(teacher.parameters()).device
    for start in range(0, len(chests), _BATCH):
        images = torch.from_numpy(
            np.stack([c.input(recipe) for c in chests[start : start + _BATCH]])
        )
        with mixed_precision(device):
            maps = teacher.maps(images.to(device, memory_format=torch.channels_last))
        yield [each.float() for each in maps]


def _principal_components(maps: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean at each place, which says nothing of the image, and a half-whitening basis."""
    mean = maps.mean(0).movedim(0, -1)
    variances, vectors = torch.linalg.eigh((maps.movedim(1, -1) - mean).flatten(0, 2).T.cov())
    deviations = variances[-count:].clamp(min=1e-8).sqrt()
    return mean, vectors[:, -count:] / (deviations * deviations.mean()).sqrt()
