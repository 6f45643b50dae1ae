"""Counts, curves and subgroups of one reader's outcomes."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import confusion_matrix, roc_curve

from cxr_models.classes import CLASSES
from cxr_models.validation.bootstrap import estimate
from cxr_models.validation.metrics import Indices, Outcomes, calibration_bin
from cxr_models.validation.results import Performance, ReliabilityBin, Sample, Subgroup


def sample_of(outcomes: Outcomes) -> Sample:
    counts = np.bincount(outcomes.label, minlength=len(CLASSES))
    return Sample(
        images=len(outcomes.label),
        patients=len(np.unique(outcomes.patient)),
        images_by_label=dict(zip(CLASSES, counts.tolist(), strict=True)),
        diseased_patients=outcomes.patients(outcomes.diseased),
        normal_patients=outcomes.patients(~outcomes.diseased),
    )


def performance_of(outcomes: Outcomes, prevalence: float) -> Performance:
    return Performance(
        figures=estimate(outcomes, prevalence),
        roc=_roc(outcomes),
        reliability=_reliability(outcomes),
        confusion=confusion(outcomes.label, outcomes.likeliest),
    )


def subgroups_of(outcomes: Outcomes, names: Sequence[str], prevalence: float) -> list[Subgroup]:
    """One subgroup for each name, given each image's; the unnamed come last."""
    subgroups, name_of = [], np.array(names)
    for name in sorted(set(names), key=lambda name: (not name, name.casefold(), name)):
        part = outcomes.take(name_of == name)
        subgroups.append(
            Subgroup(name=name, sample=sample_of(part), figures=estimate(part, prevalence))
        )
    return subgroups


def confusion(label: Indices, answer: Indices) -> list[list[int]]:
    counts: list[list[int]] = confusion_matrix(label, answer, labels=range(len(CLASSES))).tolist()
    return counts


def _roc(outcomes: Outcomes) -> list[tuple[float, float]]:
    if outcomes.diseased.all() or not outcomes.diseased.any():
        return []
    false_positive, true_positive, _ = roc_curve(outcomes.diseased, outcomes.flag_score)
    return list(zip(false_positive.round(5), true_positive.round(5), strict=True))


def _reliability(outcomes: Outcomes) -> list[ReliabilityBin]:
    bins = calibration_bin(outcomes.flag_score)
    return [
        ReliabilityBin(
            mean_score=outcomes.flag_score[bins == at].mean(),
            diseased_share=outcomes.diseased[bins == at].mean(),
            images=int((bins == at).sum()),
        )
        for at in np.unique(bins)
    ]
