"""Augmented batches. Each depends only on the seed and its step, so a resumed run repeats them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from cxr_models.arrays import Floats
from cxr_models.preprocessing import FIELD_SIDE, network_input, normalise
from cxr_models.training.augment import add_opacity, annotate, random_affine, restyle, warp
from cxr_models.training.dataset import Dataset
from cxr_models.training.recipes import Plan

_PAINTED_SHARE = 0.15


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor
    cases: Tensor  #: indices into the dataset
    affines: Tensor  #: how each was moved
    painted: Tensor  #: a normal chest given synthetic opacity, and labelled pneumonia
    blended: Tensor

    def to(self, device: torch.device) -> Batch:
        return Batch(**{name: tensor.to(device) for name, tensor in vars(self).items()})


class Batches:
    def __init__(self, data: Dataset, name: str, plan: Plan, seed: int) -> None:
        self._data, self._name, self._plan = data, name, plan
        self._seed = [seed % 2**32, *name.encode()]
        self._draws = int((~data.blended).sum())  # Blends make an epoch no longer.
        self._size = min(plan.batch, self._draws)
        self.per_epoch = self._draws // self._size
        self._chances = data.chances if plan.robust else np.full(len(data), 1 / len(data))

    def at(self, step: int, side: int) -> Batch:
        epoch, place = divmod(step, self.per_epoch)
        cases = self._order(epoch)[place * self._size :][: self._size]
        rng = np.random.default_rng([*self._seed, epoch, place + 1])
        painted = (rng.random(len(cases)) < _PAINTED_SHARE) & (self._data.labels[cases] == 0)
        blended = self._data.blended[cases]
        painted &= ~blended & self._plan.robust
        fields, affines = zip(
            *(self._augment(*drawn, rng) for drawn in zip(cases, painted, strict=True)), strict=True
        )
        images = np.stack([network_input(self._name, field, side) for field in fields])
        return Batch(
            images=torch.from_numpy(images).contiguous(memory_format=torch.channels_last),
            labels=torch.from_numpy(self._data.labels[cases] + painted),
            cases=torch.from_numpy(cases),
            affines=torch.from_numpy(np.stack(affines)),
            painted=torch.from_numpy(painted),
            blended=torch.from_numpy(blended),
        )

    def _order(self, epoch: int) -> NDArray[np.intp]:
        """Systematic sampling: each case appears within one of its expected number of times."""
        rng = np.random.default_rng([*self._seed, epoch, 0])
        points = (np.arange(self._draws) + rng.random()) / self._draws
        return rng.permutation(np.searchsorted(self._chances.cumsum()[:-1], points))

    def _augment(self, case: int, painted: bool, rng: Generator) -> tuple[Floats, Floats]:
        grey, lungs = self._data.cases[case].field()
        affine = np.eye(2, 3, dtype=np.float32)
        if painted:
            grey = add_opacity(grey, lungs, rng)
        if self._plan.geometry:
            affine = random_affine(rng, **vars(self._plan.geometry))
            grey, lungs = warp(grey, affine, FIELD_SIDE), warp(lungs, affine, FIELD_SIDE)
        if self._plan.robust and rng.random() < 0.85:
            grey = restyle(grey, rng)
        if self._plan.robust and rng.random() < 0.3:
            grey = annotate(grey, rng)
        return normalise(grey, lungs), affine
