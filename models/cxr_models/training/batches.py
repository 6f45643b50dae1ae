"""Augmented batches. Each depends only on the seed and its step, so a resumed run repeats them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from cxr_models.arrays import Floats
from cxr_models.preprocessing import FIELD_SIDE, LungField, network_input, resize, view_box, view_of
from cxr_models.training.augment import (
    annotate,
    collimate,
    random_affine,
    restyle,
    warp,
)
from cxr_models.training.catalogue import NOT_IN_THE_LUNGS
from cxr_models.training.painting import PAINTERS, UNCHANGED
from cxr_models.training.recipes import Plan
from cxr_models.training.targets import Targets

_PLACE_SIDE = 48
_MIRRORED_SHARE = 0.2  # The heart's side helps to tell its size.


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor  #: [images, outputs], with NaN for unknown
    trust: Tensor
    places: Tensor  #: [images, outputs, side, side]: where each finding is known to lie
    chests: Tensor  #: indices into the dataset
    affines: Tensor  #: from each image to its lung field, both spanning -1 to 1
    painted: Tensor  #: a clear chest given a synthetic finding, which no teacher has read

    def to(self, device: torch.device) -> Batch:
        """On the device that trains."""
        return Batch(**{name: tensor.to(device) for name, tensor in vars(self).items()})


class Batches:
    def __init__(self, targets: Targets, name: str, plan: Plan, seed: int, taught: bool) -> None:
        self._targets, self._plan, count = targets, plan, len(targets.data)
        self._seed = [seed % 2**32, *name.encode()]  # So that no two networks see the same.
        self._size = min(plan.batch, count)
        self.per_epoch = count // self._size
        self._chances = targets.chances(taught=taught) if plan.robust else np.full(count, 1 / count)

    def at(self, step: int, size: int) -> Batch:
        """The batch of a step, `size` pixels a side."""
        epoch, place = divmod(step, self.per_epoch)
        chests = self._order(epoch)[place * self._size :][: self._size]
        rng = np.random.default_rng([*self._seed, epoch, place + 1])
        drawn = [self._draw(int(chest), size, rng) for chest in chests]
        images, *rest = (torch.from_numpy(np.stack(each)) for each in zip(*drawn, strict=True))
        return Batch(images.contiguous(memory_format=torch.channels_last), *rest)

    def _order(self, epoch: int) -> NDArray[np.intp]:
        """Systematic sampling: each chest appears within one of its expected number of times."""
        rng, count = np.random.default_rng([*self._seed, epoch, 0]), len(self._chances)
        points = (np.arange(count) + rng.random()) / count
        return rng.permutation(np.searchsorted(self._chances.cumsum()[:-1], points))

    def _draw(self, index: int, size: int, rng: Generator) -> tuple[NDArray[np.generic], ...]:
        plan, keys, chest = self._plan, self._targets.keys, self._targets.data.chests[index]
        field, labels = chest.field(), self._targets.labels[index].copy()
        grey, lungs = field.grey, field.lungs
        places = np.zeros((len(keys), _PLACE_SIDE, _PLACE_SIDE), np.float32)
        for key, box in chest.boxes:
            if key in keys and key not in NOT_IN_THE_LUNGS:
                places[keys.index(key)][box.slices(places.shape[1:])] = 1
        painted = False
        for key, (paint, share) in PAINTERS.items():
            clear = key in keys and labels[keys.index(key)] == 0 and not (labels == 1).any()
            if plan.robust and clear and rng.random() < share:
                painted, changed = True, paint(field, rng)
                grey, lungs = changed.grey, changed.lungs
                added = resize(grey - field.grey, _PLACE_SIDE, _PLACE_SIDE)
                labels[~np.isin(keys, UNCHANGED)] = np.nan
                labels[keys.index(key)], places[keys.index(key)] = 1, added > 0.4 * added.max()
        affine: Floats = np.eye(2, 3, dtype=np.float32)
        if plan.geometry:
            mirrored = _MIRRORED_SHARE if plan.robust else 0.5
            affine = random_affine(rng, **vars(plan.geometry), mirrored=mirrored)
            grey, lungs = warp(grey, affine, FIELD_SIDE), warp(lungs, affine, FIELD_SIDE)
        if plan.robust and rng.random() < 0.85:
            grey = restyle(grey, rng)
        if plan.robust and rng.random() < 0.25:
            grey = annotate(grey, rng)
        if plan.robust and rng.random() < 0.2:
            grey = collimate(grey, lungs, rng)
        recipe, field = plan.input.model_copy(update={"size": size}), LungField(grey, lungs)
        affine[:, :2] *= view_box(recipe.view, field).width
        for place in places:
            place[:] = warp(place, affine, _PLACE_SIDE, 0) if place.any() else 0
        image, trust = network_input(recipe, view_of(recipe.view, field)), chest.example.trust
        return (
            image,
            labels,
            np.array(trust, np.float32),
            places,
            np.array(index),
            affine,
            np.array(painted),
        )
