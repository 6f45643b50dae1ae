"""What other thresholds would have made of past cases, and what a site's own scores suggest.

Only one version's cases count, since another's scores are on a scale of their own. `findings` are
always that version's, with the thresholds in force.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cxr_admin_ui.monitoring import samples
from cxr_admin_ui.monitoring.figures import Proportion, today
from cxr_admin_ui.monitoring.samples import SAMPLE_SIZE, Decision, Numbers, Sample
from cxr_models.findings import Finding, Threshold, with_thresholds
from cxr_node.status import Status
from cxr_node.store.case_counts import CaseCount, Span

__all__ = ["SAMPLE_SIZE"]

RECENT_DAYS = 30
#: The fewest cases from which a threshold is offered, or scores are judged.
FEWEST_CASES = 200
_ROC_STEPS = 250
_STEPS = 10_000  # Thresholds are set in hundredths of a percent.


@dataclass(frozen=True)
class FindingEffect:
    """Each share is of the cases in which the finding would have been looked for."""

    threshold: Threshold
    flags_a_day: float
    flagged: Proportion
    sensitivity: Proportion
    specificity: Proportion


@dataclass(frozen=True)
class Effect:
    flags_a_day: float  #: of studies whose priority would have been raised
    flagged: Proportion  #: the same, of the recent cases
    findings: dict[str, FindingEffect]


@dataclass(frozen=True)
class Preview:
    """It rests on the latest SAMPLE_SIZE recent live cases, and as many labelled ones."""

    days: int  #: that the recent cases span
    recent: int  #: how many there are, of which `current.flagged.of` were read
    labelled: int  #: how many labelled cases were read
    current: Effect
    proposed: Effect
    #: By finding, the false positive rate and the sensitivity. Empty without labels of both kinds.
    roc: dict[str, list[tuple[float, float]]]


def preview(
    session: Session, version: str, findings: Sequence[Finding], proposed: Mapping[str, Threshold]
) -> Preview:
    """The effect of the thresholds in force, and of these. Any that are left out stay."""
    since = today() - RECENT_DAYS + 1
    volume = select(func.min(CaseCount.day), func.sum(CaseCount.cases)).filter_by(
        span=Span.DAY, model_version=version, status=Status.ANALYSED, backfilled=False
    )
    first_day, total = session.execute(volume.where(CaseCount.day >= since)).one()
    days, count = max(1, today() - (first_day or today()) + 1), int(total or 0)
    recent = Sample.read(session, samples.latest(version, live_since=since), findings)
    labelled = Sample.read(session, samples.latest_labelled(version), findings, labelled=True)
    a_day = count / max(len(recent), 1) / days  # What each case of the sample stands for.

    def effect(chosen: Sequence[Finding]) -> Effect:
        lately, judged = recent.decide(chosen), labelled.decide(chosen)
        urgent = [lately[each.key].flagged for each in chosen if each.urgency]
        raised = int(np.count_nonzero(np.any(urgent, axis=0)))
        by_finding = {
            each.key: FindingEffect(
                each.threshold,
                lately[each.key].share_flagged.count * a_day,
                lately[each.key].share_flagged,
                judged[each.key].sensitivity,
                judged[each.key].specificity,
            )
            for each in chosen
        }
        return Effect(raised * a_day, Proportion(raised, len(recent)), by_finding)

    changed = with_thresholds(findings, proposed)
    curves = {key: _roc(each) for key, each in _at_any_threshold(labelled, changed).items()}
    return Preview(days, count, len(labelled), effect(findings), effect(changed), curves)


@dataclass(frozen=True)
class SiteScores:
    """One finding in a site's latest cases, labelled or not, live or backfilled."""

    finding: Finding
    cases: int  #: in which it is looked for, or would be if it were switched on
    ranked: Numbers  #: the scores that a threshold could flag, highest first

    def threshold_for(self, share: float) -> float | None:
        """The lowest threshold that flags no more than this share. None with too few cases."""
        if self.cases < FEWEST_CASES:
            return None
        allowed = int(share * self.cases + 1e-9)
        first_unflagged = self.ranked[allowed] if allowed < len(self.ranked) else 0
        steps = np.arange(_STEPS + 1) / _STEPS
        return float(steps[min(np.searchsorted(steps, first_unflagged, "right"), _STEPS)])

    def lie_far_from(self, expected: Sequence[float]) -> Literal["higher", "lower"] | None:
        """Whether the middle half lies wholly beyond that of `Manifest.expected_scores`.

        Those are of chests without the finding. Illness alone does this only where more than two
        thirds of the patients have it. A kind is not judged, since its parent is.
        """
        if self.cases < FEWEST_CASES or not expected or self.finding.parent:
            return None
        low, high = np.quantile(self.ranked, [0.25, 0.75]).round(5)  # As a manifest rounds them.
        expected_low, expected_high = expected[4], expected[14]
        return "higher" if low > expected_high else "lower" if high < expected_low else None


def site_scores(
    session: Session, version: str, findings: Sequence[Finding]
) -> dict[str, SiteScores]:
    """By finding, the scores of the latest SAMPLE_SIZE cases."""
    decided = _at_any_threshold(Sample.read(session, samples.latest(version), findings), findings)
    return {
        finding.key: SiteScores(
            finding, each.share_flagged.of, np.sort(each.scores[each.flagged])[::-1]
        )
        for finding in findings
        for each in [decided[finding.key]]
    }


def _at_any_threshold(sample: Sample, findings: Sequence[Finding]) -> dict[str, Decision]:
    """Each finding switched on at a threshold of 0, while the others stay as they are."""
    return {
        each.key: sample.decide(with_thresholds(findings, {each.key: Threshold.at(0)}))[each.key]
        for each in findings
    }


def _roc(decided: Decision) -> list[tuple[float, float]]:
    if not (decided.sensitivity.of and decided.specificity.of):
        return []
    cuts = np.unique(decided.scores[decided.flagged])[::-1]
    cuts = np.append(cuts[:: len(cuts) // _ROC_STEPS + 1], 0)

    def share_flagged(label: int) -> list[float]:
        among = decided.looked_for & (decided.labels == label)
        scores = np.sort(decided.scores[among & decided.flagged])
        return list(((len(scores) - np.searchsorted(scores, cuts)) / among.sum()).tolist())

    return [(0, 0), *zip(share_flagged(0), share_flagged(1), strict=True)]
