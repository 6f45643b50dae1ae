"""Counts and shares of cases, from the running counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, case, func, or_, select
from sqlalchemy.orm import Session

from cxr_admin_ui.cases.case_list import FAILURES, Condition
from cxr_models.findings import Presence
from cxr_node.status import Status
from cxr_node.store.case_counts import CaseCount, Span, counts_between
from cxr_node.store.tables import AuditEntry, Case, now

_Z = 1.96
_MOST_TIMED = 1000


def today() -> int:
    """The local date, as in `Case.day`."""
    return now().astimezone().toordinal()


def days(count: int, ago: int = 0) -> range:
    """So many days, of which the last was `ago` days ago."""
    stop = today() - ago + 1
    return range(stop - count, stop)


def last_days(count: int, ago: int = 0) -> Condition:
    """The counts of those days. A backfilled study is no day's work."""
    window = days(count, ago)
    return or_(*counts_between(window[0], window[-1])) & ~CaseCount.backfilled


@dataclass(frozen=True)
class Proportion:
    count: int
    of: int

    def __add__(self, other: Proportion) -> Proportion:
        return Proportion(self.count + other.count, self.of + other.of)

    @property
    def share(self) -> float | None:
        """None if it is of nothing."""
        return self.count / self.of if self.of else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        if not self.of:
            return 0, 1
        spread = _Z * (self.count * (self.of - self.count) / self.of + _Z**2 / 4) ** 0.5
        middle, total = self.count + _Z**2 / 2, self.of + _Z**2
        return max(0, (middle - spread) / total), min(1, (middle + spread) / total)


@dataclass(frozen=True)
class Tally:
    """What came of some cases. The last three judge the triage decision by the labels."""

    received: int
    ignored: int
    waiting: int
    flagged: Proportion  #: of those analysed
    declined: Proportion  #: of the chests that have an outcome, as is the next
    failed: Proportion
    agreement: Proportion
    sensitivity: Proportion
    specificity: Proportion

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(mine + getattr(other, name) for name, mine in vars(self).items()))

    @classmethod
    def of(cls, counts: Iterable[tuple[Status, bool, str, int]] = ()) -> Tally:
        """From numbers of cases by status, triage decision and `labelled_as`."""
        statuses, labelled, flags = Counter[Status](), Counter[tuple[bool, str]](), 0
        for status, flagged, labelled_as, count in counts:
            statuses[status] += count
            if status is Status.ANALYSED:
                labelled[flagged, labelled_as] += count
                flags += flagged * count
        failed = sum(statuses[each] for each in FAILURES)
        chests = statuses[Status.ANALYSED] + statuses[Status.DECLINED] + failed
        found, missed = labelled[True, Presence.PRESENT], labelled[False, Presence.PRESENT]
        cleared, false = labelled[False, Presence.ABSENT], labelled[True, Presence.ABSENT]
        return cls(
            statuses.total(),
            statuses[Status.IGNORED],
            statuses[Status.QUEUED],
            flagged=Proportion(flags, statuses[Status.ANALYSED]),
            declined=Proportion(statuses[Status.DECLINED], chests),
            failed=Proportion(failed, chests),
            agreement=Proportion(found + cleared, found + missed + cleared + false),
            sensitivity=Proportion(found, found + missed),
            specificity=Proportion(cleared, cleared + false),
        )


def tallies(session: Session, by: Sequence[Any], *where: Condition) -> defaultdict[Any, Tally]:
    """A tally for each tuple of values in these columns of the counts. Any other's is empty."""
    groups = *by, CaseCount.status, CaseCount.flagged, CaseCount.labelled_as
    query = select(*groups, func.sum(CaseCount.cases)).where(*where).group_by(*groups)
    counts = defaultdict(list)
    for *values, status, flagged, labelled_as, count in session.connection().execute(query):
        counts[*values,].append((status, flagged, labelled_as, int(count)))
    return defaultdict(Tally.of, {values: Tally.of(each) for values, each in counts.items()})


def summed(by_several: Mapping[tuple[Any, ...], Tally], place: int) -> defaultdict[Any, Tally]:
    """Tallies by just one of the columns that these are by."""
    sums = defaultdict[Any, Tally](Tally.of)
    for values, each in by_several.items():
        sums[values[place]] += each
    return sums


def tally(session: Session, days: int, *where: Condition, ago: int = 0) -> Tally:
    """Of the live cases of the last days, today included."""
    return tallies(session, (), last_days(days, ago), *where)[()]


def by_version(session: Session) -> defaultdict[str, Tally]:
    """Of all the cases that each model version has read."""
    return summed(tallies(session, [CaseCount.model_version], CaseCount.span == Span.EVER), 0)


def over_time(session: Session, count: int, span: Span, *where: Condition) -> dict[date, Tally]:
    """Of the live cases of the last days or weeks, by the first day of each."""
    starts = period_starts(count, span)
    found = summed(tallies(session, [CaseCount.day], last_periods(count, span), *where), 0)
    return {date.fromordinal(day): found[day] for day in starts}


def last_periods(count: int, span: Span) -> Condition:
    """The counts of the live cases of the last days or weeks."""
    starts = period_starts(count, span)
    return (
        (CaseCount.span == span)
        & CaseCount.day.between(starts[0], starts[-1])
        & ~CaseCount.backfilled
    )


def period_starts(count: int, span: Span) -> range:
    """The first days of the last periods, of which the very last holds today."""
    latest = today() - (today() - 1) % span
    return range(latest - (count - 1) * span, latest + 1, span)


def flags_by_finding(session: Session, *where: Condition) -> Counter[str]:
    """How many cases were flagged for each finding."""
    query = select(CaseCount.flags, func.sum(CaseCount.cases)).where(CaseCount.flags != "", *where)
    counts = Counter[str]()
    for flags, count in session.execute(query.group_by(CaseCount.flags)):
        counts.update(dict.fromkeys(flags.split(), int(count)))
    return counts


def last_received(session: Session, by: Any) -> dict[str, datetime]:
    """When each device or sender last sent a live image."""
    ever = CaseCount.span == Span.EVER, ~CaseCount.backfilled
    query = select(by, func.max(CaseCount.last_at)).where(*ever).group_by(by)
    return dict(session.execute(query).all())


def time_to_result(session: Session) -> tuple[float, float] | None:
    """The median and the 95th percentile of today's latest cases, in seconds."""
    first_result = select(func.coalesce(_first_time("delivered"), _first_time(Status.ANALYSED)))
    latest = select(Case.id).filter_by(day=today(), status=Status.ANALYSED, backfilled=False)
    times = select(
        Case.received_at, first_result.where(AuditEntry.case_id == Case.id).scalar_subquery()
    ).where(Case.id.in_(latest.order_by((Case.id + 0).desc()).limit(_MOST_TIMED)))
    seconds = [(done - came).total_seconds() for came, done in session.execute(times) if done]
    if not seconds:
        return None
    median, slow = np.quantile(seconds, [0.5, 0.95])
    return float(median), float(slow)


def _first_time(action: str) -> ColumnElement[Any]:
    """From the trail, since a resend or a second analysis overwrites the times in other tables."""
    return func.min(case((AuditEntry.action == action, AuditEntry.at)))
