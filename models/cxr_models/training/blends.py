"""Chests made of two others, which have no label but what the teachers make of them.

A student that is asked only about real cases can match its teachers by heart, and then parts from
them on another hospital's images. A blend also puts one source's disease in another's chest.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from cxr_models.training.augment import smooth_noise
from cxr_models.training.dataset import Case, Dataset

_FOR_EACH_CASE = 3
_MOST = 9000  # 900 MB


def with_blends(data: Dataset, seed: int) -> Dataset:
    rng = np.random.default_rng(seed % 2**32)
    count = min(_FOR_EACH_CASE * len(data), _MOST)
    blends = []
    for first in rng.choice(len(data), count, p=data.chances):
        alike = data.chances * (data.children == data.children[first])
        second = rng.choice(len(data), p=alike / alike.sum())
        blends.append(_blend(data.cases[first], data.cases[second], rng))
    return Dataset((*data.cases, *blends))


def _blend(first: Case, second: Case, rng: Generator) -> Case:
    """From a double exposure to a patchwork. Fields are cropped to the lungs, so they line up."""
    (grey, lungs), (other, other_lungs) = first.field(), second.field()
    other = (other - other.mean()) * (grey.std() / (other.std() + 1e-6)) + grey.mean()
    pattern = smooth_noise(rng, int(rng.integers(2, 5)), len(grey))
    share = 0.5 + 0.5 * np.tanh((pattern - pattern.mean()) * rng.uniform(0, 4) + rng.normal(0, 0.5))
    planes = np.array([grey + share * (other - grey), lungs + share * (other_lungs - lungs)])
    return replace(first, planes=planes.clip(0, 1).astype(np.float16), blended=True)
