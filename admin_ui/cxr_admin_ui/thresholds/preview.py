"""What other thresholds would have made of past cases."""

from dataclasses import dataclass

import numpy as np

from cxr_admin_ui.cases.case_index import LABELS, CaseIndex, Column, Facts, Mask
from cxr_admin_ui.monitoring.figures import Proportion, today
from cxr_models.version import Thresholds

RECENT_DAYS = 30
_ROC_STEPS = 1000


@dataclass(frozen=True)
class Effect:
    thresholds: Thresholds
    flags_a_day: float
    covid19_a_day: float
    flagged: Proportion
    sensitivity: Proportion
    specificity: Proportion
    false_covid19: Proportion


@dataclass(frozen=True)
class Preview:
    days: int  #: that the recent cases span
    current: Effect
    proposed: Effect
    roc: list[tuple[float, float]]  #: false positive rate and sensitivity


def preview(index: CaseIndex, version: str, current: Thresholds, proposed: Thresholds) -> Preview:
    """Only this version's scores count: another's are on a scale of their own."""
    facts = index.facts()
    scored = facts.analysed & (facts.version == index.place(version))
    recent = facts[scored & ~facts.backfilled & (facts.day > today() - RECENT_DAYS)]
    labelled = facts[scored & (facts.label > 0)]
    days = max(1, today() - int(recent.day.min(initial=today())) + 1)

    def effect(thresholds: Thresholds) -> Effect:
        flags, covid19 = _decide(recent, thresholds)
        flagged, named = _decide(labelled, thresholds)
        return Effect(
            thresholds,
            flags_a_day=int(flags.sum()) / days,
            covid19_a_day=int(covid19.sum()) / days,
            flagged=Proportion(int(flags.sum()), len(recent)),
            sensitivity=Proportion.where(flagged, labelled.diseased),
            specificity=Proportion.where(~flagged, ~labelled.diseased),
            false_covid19=Proportion.where(named, labelled.label != LABELS["covid19"]),
        )

    return Preview(days, effect(current), effect(proposed), _roc(labelled))


def _decide(facts: Facts, thresholds: Thresholds) -> tuple[Mask, Mask]:
    """`scoring.decide`, for many cases at once: which are flagged, and which named COVID-19."""
    flagged = facts.score >= thresholds.flag
    likely = (facts.covid19_score >= thresholds.covid19) & (facts.covid19_score > 0)
    return flagged, flagged & likely & ~facts.child & (thresholds.covid19 < 1)


def _roc(labelled: Facts) -> list[tuple[float, float]]:
    diseased, normal = labelled.score[labelled.diseased], labelled.score[~labelled.diseased]
    if not len(diseased) or not len(normal):
        return []
    cuts = np.unique(labelled.score)[::-1]
    cuts = np.append(cuts[:: len(cuts) // _ROC_STEPS + 1], 0)

    def flagged_share(scores: Column) -> list[float]:
        return list((1 - np.searchsorted(np.sort(scores), cuts) / len(scores)).tolist())

    return [(0, 0), *zip(flagged_share(normal), flagged_share(diseased), strict=True)]
