"""What the teachers make of each case. A map of features says far more than a label does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cxr_models.training.dataset import Case, Dataset
from cxr_models.training.devices import mixed_precision
from cxr_models.training.options import Progress, ProgressCallback
from cxr_models.training.teachers import Teacher

_BATCH = 16
_BASIS_CASES = 384
_CELLS = 10


@dataclass(frozen=True)
class Lessons:
    """Of each unaugmented case."""

    logits: Tensor  #: the mean of the teachers'
    maps: Tensor  #: [cases, channels, height, width], each teacher's channels in turn


@torch.no_grad()
def prepare_lessons(
    teachers: Mapping[Teacher, int], data: Dataset, progress: ProgressCallback
) -> Lessons:
    """`teachers` gives the side of each one's input."""
    logits, maps = [], []
    for number, (teacher, side) in enumerate(teachers.items()):
        batches = []
        for batch in _read(teacher.eval(), side, data):
            batches.append(batch)
            done = number + min(1, len(batches) * _BATCH / len(data))
            progress(Progress("preparing the lessons", done / len(teachers)))
        logits.append(torch.cat([batch.logits for batch in batches]))
        maps.append(torch.cat([batch.maps for batch in batches]))
    return Lessons(torch.stack(logits).mean(0), torch.cat(maps, 1))


def _read(teacher: Teacher, side: int, data: Dataset) -> Iterator[Lessons]:
    real = [case for case in data.cases if not case.blended]
    sample = [real[at] for at in np.random.default_rng(0).permutation(len(real))[:_BASIS_CASES]]
    stages = zip(*_maps(teacher, side, sample), strict=True)
    bases = [
        _principal_components(torch.cat(stage), count)
        for stage, count in zip(stages, teacher.components, strict=True)
    ]
    for maps in _maps(teacher, side, data.cases):
        parts = [
            ((each.movedim(1, -1) - mean) @ basis).movedim(-1, 1)
            for each, (mean, basis) in zip(maps, bases, strict=True)
        ]
        alike = [nn.functional.interpolate(part, _CELLS, mode="bilinear") for part in parts]
        yield Lessons(teacher.classify(maps[-1]).cpu(), torch.cat(alike, 1).half().cpu())


def _maps(teacher: Teacher, side: int, cases: Sequence[Case]) -> Iterator[list[Tensor]]:
    """Averaged with their mirror images', since students see both. Blends are too many for that."""
    device = next(teacher.parameters()).device
    for start in range(0, len(cases), _BATCH):
        batch = cases[start : start + _BATCH]
        images = torch.from_numpy(np.stack([case.input("teacher", side) for case in batch]))
        images = images.to(device, memory_format=torch.channels_last)
        with mixed_precision(device):
            maps = [each.float() for each in teacher.maps(images)]
            if not batch[0].blended:
                mirrored = teacher.maps(images.flip(3))
                maps = [(a + b.flip(3)) / 2 for a, b in zip(maps, mirrored, strict=True)]
        yield maps


def _principal_components(maps: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean at each place, which says nothing of the image, and a half-whitening basis."""
    mean = maps.mean(0).movedim(0, -1)
    variances, vectors = torch.linalg.eigh((maps.movedim(1, -1) - mean).flatten(0, 2).T.cov())
    deviations = variances[-count:].clamp(min=1e-8).sqrt()
    return mean, vectors[:, -count:] / (deviations * deviations.mean()).sqrt()
