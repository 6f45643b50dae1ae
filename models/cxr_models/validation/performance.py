"""One finding's figures, curves and subgroups."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_curve

from cxr_models.findings import Band, Finding
from cxr_models.validation.bootstrap import estimate
from cxr_models.validation.cautions import about_a_finding
from cxr_models.validation.metrics import Outcomes, calibration_bin
from cxr_models.validation.readings import (
    SUBGROUPS,
    Answers,
    Scored,
    by_subgroup,
    outcomes_of,
    paired_outcomes,
)
from cxr_models.validation.results import (
    FindingResults,
    Miss,
    Performance,
    ReliabilityBin,
    ShortcutProbe,
    Subgroup,
)


def results_for(
    finding: Finding, scored: list[Scored], misses: list[Miss], prevalence: float
) -> FindingResults:
    """`scored` are the images that count for the finding, and there must be some."""
    key, answers = finding.key, [(image.example, image.reading) for image in scored]
    outcomes = outcomes_of(key, answers)
    bands = {
        Band.LOW: ~outcomes.flagged,
        Band.BORDERLINE: outcomes.flagged & ~outcomes.high,
        Band.HIGH: outcomes.high,
    }
    results = FindingResults(
        finding=finding,
        counts=outcomes.counts(),
        ensemble=_performance(outcomes, prevalence),
        high_band=estimate(replace(outcomes, flagged=outcomes.high), prevalence),
        bands={band: outcomes.take(inside).counts() for band, inside in bands.items()},
        reliability=_reliability(outcomes),
        networks={
            name: _performance(outcomes_of(key, _alone(name, answers)), prevalence)
            for name, scores in scored[0].reading.network_scores.items()
            if key in scores
        },
        subgroups={field: _subgroups(key, answers, field, prevalence) for field in SUBGROUPS},
        shortcut=_shortcut(key, scored, prevalence),
        misses=misses,
    )
    return results.model_copy(update={"cautions": list(about_a_finding(results))})


def _alone(network: str, answers: Answers) -> Answers:
    """As if this network had the only say in the findings that it scores."""
    return [(e, replace(r, scores={**r.scores, **r.network_scores[network]})) for e, r in answers]


def _performance(outcomes: Outcomes, prevalence: float) -> Performance:
    roc = []
    if outcomes.present.any() and not outcomes.present.all():
        false_positive, true_positive, _ = roc_curve(outcomes.present, outcomes.score)
        roc = list(zip(false_positive.round(5), true_positive.round(5), strict=True))
    return Performance(figures=estimate(outcomes, prevalence), roc=roc)


def _subgroups(key: str, answers: Answers, field: str, prevalence: float) -> list[Subgroup]:
    parts = {name: outcomes_of(key, part) for name, part in by_subgroup(answers, field).items()}
    return [
        Subgroup(name=name, counts=part.counts(), figures=estimate(part, prevalence))
        for name, part in parts.items()
    ]


def _shortcut(key: str, scored: list[Scored], prevalence: float) -> ShortcutProbe | None:
    intact, hidden = paired_outcomes(key, ((s.example, s.reading, s.lungs_hidden) for s in scored))
    if not intact.score.size:
        return None
    return ShortcutProbe(
        images=intact.score.size,
        intact=estimate(intact, prevalence),
        lungs_hidden=estimate(hidden, prevalence),
    )


def _reliability(outcomes: Outcomes) -> list[ReliabilityBin]:
    bins = calibration_bin(outcomes.score)
    return [
        ReliabilityBin(
            mean_score=outcomes.score[bins == at].mean(),
            present_share=outcomes.present[bins == at].mean(),
            images=int((bins == at).sum()),
        )
        for at in np.unique(bins)
    ]
