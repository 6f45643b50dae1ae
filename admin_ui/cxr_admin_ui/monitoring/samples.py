"""The scores and labels of a bounded number of cases, for figures that counts cannot give."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Select, case, select
from sqlalchemy.orm import Session

from cxr_admin_ui.cases.case_list import Condition
from cxr_admin_ui.monitoring.figures import Proportion
from cxr_models.findings import Finding, Presence, applicable
from cxr_node.status import Status
from cxr_node.store.case_counts import HAS_LABEL, CaseCount, Span
from cxr_node.store.tables import Case, Label, Score

type Numbers = NDArray[np.float64]
type Mask = NDArray[np.bool_]

#: The most cases that a figure rests on.
SAMPLE_SIZE = 2000
_GOLDEN, _TURN = 40503, 65536  # Multiples of the golden ratio spread evenly over any run of ids.


@dataclass(frozen=True)
class Decision:
    """One finding in each case of a sample."""

    scores: Numbers
    looked_for: Mask
    flagged: Mask
    labels: Numbers  #: 1 for present, 0 for absent, else NaN

    @property
    def shown_scores(self) -> Numbers:
        """Those of the cases in which it was looked for."""
        return self.scores[self.looked_for]

    @property
    def share_flagged(self) -> Proportion:
        """Of the cases in which it was looked for."""
        return _proportion(self.flagged, self.looked_for)

    @property
    def sensitivity(self) -> Proportion:
        """The flagged, of those labelled present."""
        return _proportion(self.flagged, self.looked_for & (self.labels == 1))

    @property
    def specificity(self) -> Proportion:
        """The unflagged, of those labelled absent."""
        return _proportion(~self.flagged, self.looked_for & (self.labels == 0))


@dataclass(frozen=True)
class Sample:
    """Columns of equal length, by finding. NaN stands for a score or a label that is missing."""

    child: Mask
    scores: dict[str, Numbers]
    labels: dict[str, Numbers]

    @classmethod
    def read(
        cls, session: Session, ids: Select[int], findings: Iterable[Finding], labelled: bool = False
    ) -> Sample:
        """Read the scores of these cases, and their labels if `labelled`."""
        keys = [each.key for each in findings]
        truth = case({Presence.PRESENT.value: 1, Presence.ABSENT.value: 0}, value=Label.presence)
        sources: list[tuple[type[Score | Label], Any]] = [(Score, Score.score)]
        sources += [(Label, truth)] if labelled else []
        columns = [
            select(value).where(table.case_id == Case.id, table.finding == key).scalar_subquery()
            for table, value in sources
            for key in keys
        ]
        rows = session.connection().execute(select(Case.child, *columns).where(Case.id.in_(ids)))
        values = np.array(list(map(tuple, rows)), np.float64).reshape(-1, 1 + len(columns)).T
        labels = values[1 + len(keys) :] if labelled else np.full_like(values[1:], np.nan)
        scores = dict(zip(keys, values[1:], strict=False))
        return cls(values[0] == 1, scores, dict(zip(keys, labels, strict=True)))

    def __len__(self) -> int:
        return len(self.child)

    def decide(self, findings: Sequence[Finding]) -> dict[str, Decision]:
        """What `findings.assess` would make of every case, for each of these findings."""
        of_children, of_adults = applicable(findings, child=True), applicable(findings, child=False)
        decided: dict[str, Decision] = {}
        for finding in findings:
            key, least = finding.key, finding.threshold.flag
            scores = self.scores[key]
            looked_for = np.where(self.child, key in of_children, key in of_adults)
            looked_for &= ~np.isnan(scores)
            flagged = (scores >= least) & (least < 1)
            if finding.parent:
                looked_for &= decided[finding.parent].looked_for
                flagged &= decided[finding.parent].flagged
            decided[key] = Decision(scores, looked_for, flagged & looked_for, self.labels[key])
        return decided


def latest(version: str, *, live_since: int | None = None) -> Select[int]:
    """The last cases that a version analysed: all of them, or the live ones from a day on."""

    def wanted(table: type[Case | CaseCount]) -> list[Condition]:
        live = [] if live_since is None else [~table.backfilled]
        return [table.model_version == version, table.status == Status.ANALYSED, *live]

    days = select(CaseCount.day).filter_by(span=Span.DAY).where(CaseCount.day >= (live_since or 0))
    days = days.where(*wanted(CaseCount)).order_by(CaseCount.day.desc()).limit(SAMPLE_SIZE)
    cases = select(Case.id).where(Case.day.in_(days), *wanted(Case))
    return cases.order_by(Case.day.desc(), Case.id.desc()).limit(SAMPLE_SIZE)


def latest_labelled(version: str) -> Select[int]:
    """The last cases that a version analysed and that have a label."""
    cases = select(Case.id).where(HAS_LABEL).filter_by(model_version=version, status="analysed")
    return cases.order_by(Case.day.desc(), Case.id.desc()).limit(SAMPLE_SIZE)


def spread(version: str, device: str | None, days: range, share: float) -> Select[int]:
    """About this share of the live cases that a version analysed on these days, taken evenly."""
    cases = select(Case.id).filter_by(model_version=version, status="analysed", backfilled=False)
    cases = cases if device is None else cases.filter_by(device=device)
    return cases.where(Case.day.in_(days), Case.id * _GOLDEN % _TURN < int(share * _TURN))


def _proportion(hit: Mask, among: Mask) -> Proportion:
    return Proportion(int(np.count_nonzero(hit & among)), int(np.count_nonzero(among)))
