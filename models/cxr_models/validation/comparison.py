"""Whether a candidate may replace the baseline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto

from scipy.stats import binomtest

from cxr_models.findings import Finding
from cxr_models.validation.bootstrap import paired
from cxr_models.validation.metrics import sample_of
from cxr_models.validation.readings import (
    Omitted,
    Scored,
    Served,
    outcomes_of,
    paired_outcomes,
    patient_numbers,
)
from cxr_models.validation.results import (
    MIN_PATIENTS,
    CannotValidate,
    Comparison,
    Conclusion,
    Counts,
    Estimate,
    FindingComparison,
)
from cxr_models.validation.three_classes import balanced_accuracy_difference

#: The least that a flag is meant to reach.
FLOORS = {"sensitivity": 0.80, "specificity": 0.70}
#: A loss this large has to be ruled out before the cases count as enough.
_MARGINS = {"auc": 0.05, "sensitivity": 0.10, "specificity": 0.15}
#: A loss in one is a choice of threshold if the other gains and the first keeps its floor.
_TRADED_FOR = {"sensitivity": "specificity", "specificity": "sensitivity"}
#: Scores that differ by less are taken to be the same.
_ROUNDING = 1e-6


class _Change(Enum):
    GAIN = auto()
    LOSS = auto()
    TRADE = auto()
    UNSETTLED = auto()


def compare(
    scored: list[Scored],
    omitted: list[Omitted],
    candidate: Served,
    baseline: Served,
    seen_by_baseline: set[str],
    prevalence: float,
) -> Comparison:
    """Compare every finding that both look for, on the images that both read."""
    if not (common := [image for image in scored if image.baseline]):
        raise CannotValidate(
            "no image is left for the comparison: the two versions read none in common"
        )
    trained_on = sum(image.example.patient in seen_by_baseline for image in scored)
    unidentified = sum(not image.example.patient for image in scored)
    only_candidate = len(scored) - len(common) - trained_on - unidentified
    only_baseline = sum(image.read_by_baseline for image in omitted)

    shared, added = {}, {}
    for key, finding in candidate.findings.items():
        if key in baseline.findings:
            shared[key] = _compared(finding, common, prevalence)
        else:
            added[finding] = outcomes_of(key, [(s.example, s.reading) for s in common]).counts()

    if shortage := _shortage(shared, added, candidate):
        verdict, summary = Conclusion.TOO_FEW_CASES, shortage
    else:
        verdict, summary = _judge(shared.values(), _declines_more(only_baseline, only_candidate))
    notes = {
        "Too few labels to compare": [
            c.finding for c in shared.values() if c.changed and not c.counts.enough and not shortage
        ],
        "New, with figures of its own": [f for f, counts in added.items() if counts.enough],
        "New, and not validated": [f for f, counts in added.items() if not counts.enough],
        "No longer looked for": [f for key, f in baseline.findings.items() if key not in shared],
    }
    for note, findings in notes.items():
        if findings:
            summary += f" {note}: {_listed([each.title for each in findings])}."
    return Comparison(
        baseline_version=baseline.reader.version.id,
        baseline_thresholds=baseline.thresholds,
        verdict=verdict,
        summary=summary,
        sample=sample_of(patient_numbers(image.example for image in common)),
        images_baseline_trained_on=trained_on,
        images_without_patient=unidentified,
        images_only_baseline_read=only_baseline,
        images_only_candidate_read=only_candidate,
        findings=shared,
        balanced_accuracy_difference=balanced_accuracy_difference(common),
    )


def _compared(finding: Finding, common: list[Scored], prevalence: float) -> FindingComparison:
    first, second = paired_outcomes(
        finding.key, ((s.example, s.reading, s.baseline) for s in common)
    )
    candidate, baseline, difference = paired(first, second, prevalence)
    return FindingComparison(
        finding=finding,
        counts=first.counts(),
        changed=any(_differs(finding.key, image) for image in common),
        candidate=candidate,
        baseline=baseline,
        difference=difference,
    )


def _differs(key: str, image: Scored) -> bool:
    new = image.reading.assessments.get(key)
    old = image.baseline.assessments.get(key) if image.baseline else None
    if new is None or old is None:
        return new is not old
    return new.flagged != old.flagged or abs(new.score - old.score) > _ROUNDING


def _shortage(
    shared: dict[str, FindingComparison], added: dict[Finding, Counts], candidate: Served
) -> str | None:
    """Labels for a finding that did not change say nothing of one that did."""
    needed = {each.finding: each.counts for each in shared.values()} | added
    if changed := next((key for key, each in shared.items() if each.changed), None):
        root = shared.get(candidate.lineage(changed)[-1], shared[changed])
        needed = {root.finding: root.counts}
    finding, counts = max(
        needed.items(), key=lambda each: min(each[1].present.patients, each[1].absent.patients)
    )
    if counts.enough:
        return None
    return (
        f"Too few cases to say: the comparison needs {MIN_PATIENTS} patients with {finding.title} "
        f"and {MIN_PATIENTS} without, and has {counts.present.patients} and "
        f"{counts.absent.patients}."
    )


def _judge(findings: Iterable[FindingComparison], declines_more: bool) -> tuple[Conclusion, str]:
    """Failing to show harm is not evidence of safety, so wide intervals do not pass either."""
    said: dict[_Change, list[str]] = defaultdict(list)
    for each in findings:
        for change, figure in _changes(each):
            margin = f"{_MARGINS[figure]:.2f} in " if change is _Change.UNSETTLED else ""
            said[change].append(f"{margin}{figure.replace('auc', 'AUC')} for {each.finding.title}")
    if declines_more:
        said[_Change.LOSS].append("the number of chests that it declines")

    if losses := said[_Change.LOSS]:
        return Conclusion.WORSE, f"The candidate is worse in {_listed(losses)}."
    if unsettled := said[_Change.UNSETTLED]:
        return (
            Conclusion.TOO_FEW_CASES,
            f"Too few cases to rule out a loss of {_listed(unsettled)}.",
        )
    if gains := said[_Change.GAIN]:
        price = f", at some cost in {_listed(said[_Change.TRADE])}" if said[_Change.TRADE] else ""
        return Conclusion.BETTER, f"The candidate is better in {_listed(gains)}{price}."
    return Conclusion.NOT_SHOWN_WORSE, "The candidate is shown to be neither worse nor better."


def _changes(each: FindingComparison) -> Iterator[tuple[_Change, str]]:
    difference = dict(each.difference)
    if each.finding.parent:
        # A kind is named only when it is near certain, and its parent's flag stands either way.
        # So it is judged by how often it is named wrongly, which needs no case of it.
        judged = {
            "auc": each.counts.enough,
            "specificity": each.counts.absent.patients >= MIN_PATIENTS,
        }
        yield from ((shown, f) for f in judged if judged[f] and (shown := _shown(difference[f])))
        return
    for figure, margin in _MARGINS.items() if each.counts.enough else ():
        other, shown = _TRADED_FOR.get(figure), _shown(difference[figure])
        traded = (
            other is not None
            and _shown(difference[other]) is _Change.GAIN
            and getattr(each.candidate, figure).value >= FLOORS[figure]
        )
        if shown:
            yield _Change.TRADE if shown is _Change.LOSS and traded else shown, figure
        elif difference[figure].low < -margin and not traded:
            yield _Change.UNSETTLED, figure


def _shown(difference: Estimate | None) -> _Change | None:
    """A gain or a loss, if the whole interval is one."""
    if difference is None or difference.low is None or difference.high is None:
        return None
    return _Change.GAIN if difference.low > 0 else _Change.LOSS if difference.high < 0 else None


def _declines_more(only_baseline: int, only_candidate: int) -> bool:
    """McNemar's exact test. Without it, a candidate could pass by declining the hard cases."""
    if only_baseline <= only_candidate:
        return False
    return bool(binomtest(only_baseline, only_baseline + only_candidate).pvalue < 0.05)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
