"""Whether a candidate may replace the baseline."""

from dataclasses import dataclass

from scipy.stats import binomtest

from cxr_models.validation.bootstrap import difference, estimate
from cxr_models.validation.performance import sample_of
from cxr_models.validation.readings import Omitted, Scored, outcomes_of
from cxr_models.validation.results import (
    CannotValidate,
    Comparison,
    Estimate,
    Figures,
    Sample,
    Verdict,
)

MIN_PATIENTS = 20
"""Of those with disease, and of those without."""
FLOORS = {"sensitivity": 0.85, "specificity": 0.70}
"""The least that the flag is meant to reach."""


@dataclass(frozen=True)
class _Criterion:
    figure: str
    title: str
    direction: int = 1
    margin: float | None = None
    """A loss this large has to be ruled out before the cases count as enough."""
    traded_for: str | None = None
    """A loss is a choice of threshold if the named figure gains and this one keeps its floor."""


_CRITERIA = (
    _Criterion("auc", "AUC", margin=0.05),
    _Criterion("sensitivity", "sensitivity", margin=0.10, traded_for="specificity"),
    _Criterion("specificity", "specificity", margin=0.15, traded_for="sensitivity"),
    _Criterion("balanced_accuracy", "balanced accuracy"),
    _Criterion("false_covid_rate", "how often it names COVID-19 wrongly", direction=-1),
)


def compare(
    scored: list[Scored],
    omitted: list[Omitted],
    baseline_version: str,
    seen_by_baseline: set[str],
    prevalence: float,
) -> Comparison:
    candidate = outcomes_of([(s.example, s.ensemble) for s in scored if s.baseline])
    baseline = outcomes_of([(s.example, s.baseline) for s in scored if s.baseline])
    sample = sample_of(candidate)
    if not sample.images:
        raise CannotValidate(
            "no image is left for the comparison: the two versions read none in common"
        )
    trained_on = sum(image.example.patient in seen_by_baseline for image in scored)
    unidentified = sum(not image.example.patient for image in scored)
    only_candidate = len(scored) - sample.images - trained_on - unidentified
    only_baseline = sum(image.read_by_baseline for image in omitted)

    figures, change = estimate(candidate, prevalence), difference(candidate, baseline, prevalence)
    verdict, summary = _judge(
        sample, figures, change, _declines_more(only_baseline, only_candidate)
    )
    return Comparison(
        baseline_version=baseline_version,
        verdict=verdict,
        summary=summary,
        sample=sample,
        images_baseline_trained_on=trained_on,
        images_without_patient=unidentified,
        images_only_baseline_read=only_baseline,
        images_only_candidate_read=only_candidate,
        candidate=figures,
        baseline=estimate(baseline, prevalence),
        difference=change,
    )


def _judge(
    sample: Sample, candidate: Figures, change: Figures, declines_more: bool
) -> tuple[Verdict, str]:
    """Failing to show harm is not evidence of safety, so wide intervals do not pass either."""
    if min(sample.diseased_patients, sample.normal_patients) < MIN_PATIENTS:
        return Verdict.TOO_FEW_CASES, (
            f"Too few cases to say: the comparison needs {MIN_PATIENTS} patients with pneumonia "
            f"or COVID-19 and {MIN_PATIENTS} without, and has {sample.diseased_patients} and "
            f"{sample.normal_patients}."
        )
    gains, losses, trades, unsettled = [], [], [], []
    for criterion in _CRITERIA:
        low, high = _gain(getattr(change, criterion.figure), criterion.direction)
        traded = _is_traded(criterion, candidate, change)
        if low > 0:
            gains.append(criterion.title)
        elif high < 0 and traded:
            trades.append(criterion.title)
        elif high < 0:
            losses.append(criterion.title)
        elif criterion.margin and low < -criterion.margin and not traded:
            unsettled.append(f"{criterion.margin:.2f} in {criterion.title}")
    if declines_more:
        losses.append("the number of chests that it declines")

    if losses:
        return Verdict.WORSE, f"The candidate is worse in {_listed(losses)}."
    if unsettled:
        return Verdict.TOO_FEW_CASES, f"Too few cases to rule out a loss of {_listed(unsettled)}."
    if gains:
        price = f", at some cost in {_listed(trades)}" if trades else ""
        return Verdict.BETTER, f"The candidate is better in {_listed(gains)}{price}."
    return Verdict.NOT_SHOWN_WORSE, "The candidate is shown to be neither worse nor better."


def _gain(change: Estimate | None, direction: int = 1) -> tuple[float, float]:
    """The interval of a difference, turned so that higher is better."""
    if change is None or change.low is None or change.high is None:
        return -1, 1
    return (change.low, change.high) if direction > 0 else (-change.high, -change.low)


def _is_traded(criterion: _Criterion, candidate: Figures, change: Figures) -> bool:
    kept = getattr(candidate, criterion.figure)
    if criterion.traded_for is None or kept is None:
        return False
    least_gain, _ = _gain(getattr(change, criterion.traded_for))
    return least_gain > 0 and bool(kept.value >= FLOORS[criterion.figure])


def _declines_more(only_baseline: int, only_candidate: int) -> bool:
    """McNemar's exact test. Without it, a candidate could pass by declining the hard cases."""
    if only_baseline <= only_candidate:
        return False
    return bool(binomtest(only_baseline, only_baseline + only_candidate).pvalue < 0.05)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
