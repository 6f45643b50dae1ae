"""Which cases a list holds, and in what order: by day, and flagged first within each."""

import re
from dataclasses import dataclass
from datetime import date
from operator import gt, lt
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Select,
    asc,
    desc,
    func,
    literal,
    select,
    union_all,
)
from sqlalchemy import case as when
from sqlalchemy.orm import Session

from cxr_admin_ui.web import documented
from cxr_admin_ui.web.inputs import Day, Id, Input, Words
from cxr_models.findings import Key, Presence
from cxr_node.faults import SetupError
from cxr_node.status import Status
from cxr_node.store.case_counts import SEARCH_NAMES, CaseCount, Span, counts_between
from cxr_node.store.search_names import search_names
from cxr_node.store.tables import Case, Delivery, DestinationHealth

type Condition = ColumnElement[bool]

OUTCOMES = {
    "flagged": "Flagged",
    "unflagged": "Not flagged",
    "declined": "Declined",
    "failed": "Failed",
    "ignored": "Ignored",
    "queued": "Waiting",
}
FAILURES = (Status.FAILED, Status.QUARANTINED, Status.REFUSED)
_MOST_MATCHES = 30_000
_ID_BITS = 32
_UNFINISHED = Delivery.due_at.is_not(None)
# While a destination is down, only the result at the head of its outbox is tried.
_FAILING = Delivery.error.is_not(None) | Delivery.destination.in_(
    select(DestinationHealth.name).where(DestinationHealth.error.is_not(None))
)


class CaseFilter(Input):
    since: Day | None = None
    until: Day | None = None
    outcome: Literal[*OUTCOMES, *documented.OUTCOMES] | None = None  # type: ignore[valid-type]
    finding: Key | None = None  #: one that is flagged, whether or not it raises priority
    sender: Words | None = None
    device: Words | None = None
    version: Words | None = None
    models: Literal["agree", "disagree"] | None = None
    reviewed: Literal["no", "yes", "agreed", "disagreed"] | None = None
    delivery: Literal["unfinished", "failing"] | None = None
    origin: Literal["live", "backfill"] | None = None
    order: Literal["flagged", "newest"] = "flagged"
    search: Words | None = None
    after: Id | None = None  #: the key of the last case of the page before


@dataclass(frozen=True)
class Page:
    cases: list[Case]
    total: int = 0  #: in the whole list
    skipped: int = 0  #: on the pages before
    after: int | None = None  #: leads to the next page, if there is one


@dataclass(frozen=True)
class Neighbours:
    previous: int | None
    next: int | None
    to_review: int | None  #: the next that has no label, going round to the top if need be


class Listing:
    """The cases that match a filter. Each has a key, and the highest comes first.

    Raises SetupError for a search that matches too many.
    """

    def __init__(self, session: Session, wanted: CaseFilter) -> None:
        self._wanted = wanted
        self._among = _among(session, wanted)
        # Adding 0 keeps the planner from reading every case between the two days.
        of_days = (Case.day + 0).between(*_days_of(wanted))
        self._of_cases = [*self._among, of_days, *conditions(Case, wanted)]
        self._flagged_first = wanted.order == "flagged"
        rank = when((Case.flagged.is_(True), 1), else_=0) if self._flagged_first else literal(0)
        self._key = (Case.day * 2 + rank) * (1 << _ID_BITS) + Case.id

    def key_of(self, case: Case) -> int:
        """A case's place in the order, whether or not it matches."""
        return (case.day * 2 + (self._flagged_first and bool(case.flagged))) << _ID_BITS | case.id

    def count(self, session: Session, down_to: int = 0) -> int:
        """How many cases match and have at least the key `down_to`."""
        cases = select(func.count()).where(*self._of_cases, self._key >= down_to)
        if self._among:
            return session.scalars(cases).one()
        day, (first, last) = _day_of(down_to), _days_of(self._wanted)
        counts = select(func.sum(CaseCount.cases)).where(*conditions(CaseCount, self._wanted))
        runs = counts_between(max(first, day + 1), last)
        later = sum(int(session.scalar(counts.where(run)) or 0) for run in runs)
        return later + session.scalars(cases.where(Case.day == day)).one()

    def first(
        self, count: int, after: int | None = None, *, backwards: bool = False, fresh: bool = False
    ) -> Select[Case]:
        """The cases that follow a key, or precede it. If `fresh`, only those that await review."""
        beyond, direction = (gt, asc) if backwards else (lt, desc)
        cases = select(Case.id).where(*self._of_cases)
        days = select(CaseCount.day).where(
            CaseCount.span == Span.DAY,
            CaseCount.day.between(*_days_of(self._wanted)),
            *conditions(CaseCount, self._wanted),
        )
        if fresh:
            cases = cases.filter_by(status=Status.ANALYSED, labelled_as="")
            days = days.filter_by(status=Status.ANALYSED, labelled_as="")
        if after is not None:
            cases = cases.where(beyond(self._key, after))
            days = days.where(beyond(CaseCount.day, _day_of(after)))
        if not self._among:
            # Each row of counts stands for a case at least, so these days hold enough of them.
            enough = days.order_by(direction(CaseCount.day)).limit(count).subquery()
            own_day = select(literal(_day_of(after or 0)))
            cases = cases.where(Case.day.in_(union_all(own_day, select(enough))))
            cases = cases.order_by(direction(Case.day))  # So that no day too many is read.
        chosen = cases.order_by(direction(self._key)).limit(count)
        return select(Case).where(Case.id.in_(chosen)).order_by(direction(self._key))


def page(session: Session, wanted: CaseFilter, size: int) -> Page:
    """One page of a list, with exact counts."""
    listing = Listing(session, wanted)
    if not (total := listing.count(session)):
        return Page([])
    cases = list(session.scalars(listing.first(size, wanted.after)))
    skipped = listing.count(session, wanted.after) if wanted.after else 0
    more = cases and skipped + len(cases) < total
    return Page(cases, total, skipped, listing.key_of(cases[-1]) if more else None)


def neighbours(session: Session, wanted: CaseFilter, of: int) -> Neighbours:
    """The cases around one in a list."""
    listing = Listing(session, wanted)
    own = listing.key_of(session.get_one(Case, of))

    def nearest(after: int | None, **options: bool) -> int | None:
        found = session.scalar(listing.first(1, after, **options).with_only_columns(Case.id))
        return None if found == of else found

    to_review = nearest(own, fresh=True) or nearest(None, fresh=True)
    return Neighbours(nearest(own, backwards=True), nearest(own), to_review)


def choices(session: Session, column: Any) -> list[str]:
    """Every value that one of the counted columns has had."""
    values = select(column).where(CaseCount.span == Span.EVER, column != "").distinct()
    return sorted(session.scalars(values))


def failing_among(session: Session, cases: list[Case]) -> set[int]:
    """Those with a result that could not be delivered."""
    own = select(Delivery.case_id, _UNFINISHED & _FAILING)
    rows = session.execute(own.where(Delivery.case_id.in_([case.id for case in cases])))
    return {case for case, failing in rows if failing}


def agrees(case: Case) -> bool | None:
    """Whether the labels bear out the triage decision. None if they do not settle it."""
    if case.status is not Status.ANALYSED or case.labelled_as in ("", Presence.UNCERTAIN):
        return None
    return case.flagged == (case.labelled_as == Presence.PRESENT)


def conditions(table: type[Case | CaseCount], wanted: CaseFilter) -> list[Condition]:
    """A filter, less its days, in the columns that cases and their counts share."""
    analysed = table.status == Status.ANALYSED
    settled = analysed & table.labelled_as.in_([Presence.PRESENT, Presence.ABSENT])
    agreed = table.flagged == (table.labelled_as == Presence.PRESENT)
    by_choice: dict[str, dict[str, Any]] = {
        "outcome": {
            "flagged": table.flagged,
            "unflagged": analysed & ~table.flagged,
            "failed": table.status.in_(FAILURES),
            **{each: table.status == each for each in ("declined", "ignored", "queued")},
            **{name: is_flagged_for(table, key) for name, key in documented.OUTCOMES.items()},
        },
        "models": {"agree": analysed & ~table.models_disagree, "disagree": table.models_disagree},
        "reviewed": {
            "no": table.labelled_as == "",
            "yes": table.labelled_as != "",
            "agreed": settled & agreed,
            "disagreed": settled & ~agreed,
        },
        "origin": {"live": ~table.backfilled, "backfill": table.backfilled},
    }
    found = [each[choice] for name, each in by_choice.items() if (choice := getattr(wanted, name))]
    for column, value in (
        (table.caller, wanted.sender),
        (table.device, wanted.device),
        (table.model_version, wanted.version),
    ):
        found += [column == value] if value else []
    found += [is_flagged_for(table, wanted.finding)] if wanted.finding else []
    return found


def is_flagged_for(table: type[Case | CaseCount], finding: str) -> Condition:
    """Whether `flags` holds this key."""
    return (table.flags != "") & (" " + table.flags + " ").contains(f" {finding} ", autoescape=True)


def _day_of(key: int) -> int:
    return key >> (_ID_BITS + 1)


def _days_of(wanted: CaseFilter) -> tuple[int, int]:
    return (wanted.since or date.min).toordinal(), (wanted.until or date.max).toordinal()


def _among(session: Session, wanted: CaseFilter) -> list[Condition]:
    """The part of a filter that the counts do not know. It leaves few enough cases to read."""
    found: list[Condition] = []
    if wanted.delivery:
        due = select(Delivery.case_id).where(_UNFINISHED)
        found.append(Case.id.in_(due.where(_FAILING) if wanted.delivery == "failing" else due))
    if wanted.search:
        matches = _search(wanted.search, session.get_bind().dialect.name == "postgresql")
        too_many = select(matches.subquery()).offset(_MOST_MATCHES).limit(1)
        if session.scalar(too_many) is not None:
            raise SetupError(f"that matches more than {_MOST_MATCHES:,} cases; type more of it")
        found.append(Case.id.in_(matches))
    return found


def _search(term: str, postgresql: bool) -> CompoundSelect[int]:
    """A whole patient ID, accession number or study UID, the start of a name, or `#case`."""
    # SQLite's lower() leaves letters outside ASCII as they are.
    spellings = [func.lower(each) for each in (term, term.lower(), term.upper())]
    ways = [func.lower(column).in_(spellings) for column in (Case.patient_id, Case.accession)]
    matches: list[Condition] = [*ways, Case.study_uid == term]
    if number := re.fullmatch(r"(?:#|case )([0-9]{1,18})", term.lower()):
        matches.append(Case.id == int(number[1]))
    elif start := search_names(term)[0]:
        at_least, less = ("~>=~", "~<~") if postgresql else (">=", "<")  # By bytes, as the index.
        matches += [
            name.bool_op(at_least)(start) & name.bool_op(less)(start + "\U0010ffff")
            for name in SEARCH_NAMES
        ]
    return union_all(*(select(Case.id).where(each) for each in matches))
