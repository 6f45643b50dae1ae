"""Dividing examples by patient, so that nobody is on both sides."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cxr_models.examples import Example
from cxr_models.training.options import TrainingError

_SPLITS = ("", "train", "val", "test", "external")
_VAL_ONE_IN = 5


def divide_patients(examples: Sequence[Example], parts: int, seed: int) -> dict[str, int]:
    """Give patients to parts in turn, by findings and then source, so that parts are alike."""
    strata: dict[str, tuple[tuple[str, ...], str]] = {}
    for example in examples:
        stratum = (
            tuple(sorted(key for key, present in example.labels.items() if present)),
            example.source,
        )
        strata[example.patient] = max(stratum, strata.get(example.patient, stratum))
    patients = np.random.default_rng(seed).permutation(sorted(strata)).tolist()
    part_of, turn, previous = {}, 0, None
    for patient in sorted(patients, key=strata.__getitem__):
        if strata[patient][0] != previous:  # so that the first part holds every finding
            turn, previous = 0, strata[patient][0]
        part_of[patient] = turn % parts
        turn += 1
    return part_of


def train_and_val(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Keep stated splits, leave out "test" and "external", and choose "val" if need be."""
    stated = _stated_splits(examples)
    usable = [e for e in examples if stated[e.patient] not in ("test", "external")]
    if "val" in stated.values():
        val = {patient for patient, split in stated.items() if split == "val"}
    else:
        parts = divide_patients(usable, _VAL_ONE_IN, seed)
        val = {patient for patient, part in parts.items() if part == 0}
    return [e for e in usable if e.patient not in val], [e for e in usable if e.patient in val]


def _stated_splits(examples: Sequence[Example]) -> dict[str, str]:
    stated: dict[str, str] = defaultdict(str)
    for example in examples:
        if example.split not in _SPLITS:
            raise TrainingError(f"{example.path}: the split must be train, val, test or external")
        earlier = stated[example.patient]
        if earlier and example.split and earlier != example.split:
            raise TrainingError(f"{example.path}: its patient is in {earlier} and {example.split}")
        stated[example.patient] = earlier or example.split
    return stated
