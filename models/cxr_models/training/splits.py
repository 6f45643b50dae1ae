"""Dividing examples by patient, so that nobody is on both sides."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cxr_models.classes import CLASSES
from cxr_models.examples import Example
from cxr_models.training.options import TrainingError

_SPLITS = ("", "train", "val", "test")
_VAL_ONE_IN = 5


def deal_patients(examples: Sequence[Example], hands: int, seed: int) -> dict[str, int]:
    """Deal patients out in turn, class by class and source by source, so that hands are alike."""
    strata: dict[str, tuple[int, str]] = {}
    for example in examples:
        stratum = (CLASSES.index(example.label), example.source)
        strata[example.patient] = max(stratum, strata.get(example.patient, stratum))
    patients = np.random.default_rng(seed).permutation(sorted(strata)).tolist()
    dealt, turn, previous = {}, 0, None
    for patient in sorted(patients, key=strata.__getitem__):
        if strata[patient][0] != previous:  # so that the first hand holds every class
            turn, previous = 0, strata[patient][0]
        dealt[patient] = turn % hands
        turn += 1
    return dealt


def train_and_val(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Keep stated splits, leave "test" out, and choose validation patients if none are stated."""
    stated = _stated_splits(examples)
    usable = [e for e in examples if stated[e.patient] != "test"]
    if "val" in stated.values():
        val = {patient for patient, split in stated.items() if split == "val"}
    else:
        hands = deal_patients(usable, _VAL_ONE_IN, seed)
        val = {patient for patient, hand in hands.items() if hand == 0}
    return [e for e in usable if e.patient not in val], [e for e in usable if e.patient in val]


def _stated_splits(examples: Sequence[Example]) -> dict[str, str]:
    stated: dict[str, str] = defaultdict(str)
    for example in examples:
        if example.label not in CLASSES:
            raise TrainingError(f"{example.path}: the label must be one of {', '.join(CLASSES)}")
        if example.split not in _SPLITS:
            raise TrainingError(f"{example.path}: the split must be train, val or test")
        earlier = stated[example.patient]
        if earlier and example.split and earlier != example.split:
            raise TrainingError(f"{example.path}: its patient is in {earlier} and {example.split}")
        stated[example.patient] = earlier or example.split
    return stated
