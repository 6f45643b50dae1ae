"""Finding entries of the audit trail, newest first, in a time that its length does not affect."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from sqlalchemy import ColumnElement, func, or_, select, true
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from cxr_node.store import audit
from cxr_node.store.database import Database
from cxr_node.store.tables import AuditEntry

COLUMNS = ("id", "at", "actor", "action", "case_id", "details", "hash")
_MOST_EXAMINED = 25_000


@dataclass(frozen=True)
class AuditQuery:
    actor: str | None = None
    action: str | None = None
    case: int | None = None
    without_cases: bool = False
    since: date | None = None
    until: date | None = None
    text: str | None = None  #: in the details


@dataclass(frozen=True)
class AuditPage:
    entries: list[AuditEntry]
    before: int | None  #: where to go on from, unless the search reached the start


def search(session: Session, query: AuditQuery, before: int | None, size: int) -> AuditPage:
    """A page is short, yet not the last, when few of the entries examined were a match."""
    span = _span(session, query, before)
    indexed = _indexed_conditions(query, AuditEntry) or [true()]
    if len(indexed) == 1 and not query.text:
        newest = select(AuditEntry).where(span, *indexed).order_by(AuditEntry.id.desc())
        return _page(session.scalars(newest.limit(size + 1)).all(), size, None)

    # Walk the index of the rarest condition: the one that reaches furthest back.
    floors = [_floor(session, span & each) for each in indexed]
    floor = min(floors)
    walk = select(AuditEntry).where(span, indexed[floors.index(floor)])
    entry = aliased(
        AuditEntry, walk.order_by(AuditEntry.id.desc()).limit(_MOST_EXAMINED).subquery()
    )
    matches = select(entry).where(*_indexed_conditions(query, entry))
    if query.text:
        # The details are JSON, which escapes quotation marks and every letter outside ASCII.
        cased = {query.text, query.text.lower(), query.text.capitalize()}
        spellings = {query.text.lower(), *(json.dumps(each)[1:-1].lower() for each in cased)}
        contains = (entry.details.icontains(each, autoescape=True) for each in spellings)
        matches = matches.where(or_(*contains))
    found = session.scalars(matches.order_by(entry.id.desc()).limit(size + 1)).all()
    return _page(found, size, floor or None)


def rows(db: Database, query: AuditQuery) -> Iterator[list[object]]:
    """Every match, as COLUMNS, with no transaction held between batches."""
    before = None
    while True:
        with db.read() as session:
            page = search(session, query, before, 2000)
        yield from ([getattr(entry, name) for name in COLUMNS] for entry in page.entries)
        if (before := page.before) is None:
            return


def distinct(session: Session, column: InstrumentedAttribute[str]) -> list[str]:
    """Hop from value to value in the index, where DISTINCT would read all of it."""
    hops = select(func.min(column).label("value")).cte(recursive=True)
    following = select(func.min(column)).where(column > hops.c.value).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.value.is_not(None)))
    return list(session.scalars(select(hops.c.value).where(hops.c.value.is_not(None))))


def _page(found: Sequence[AuditEntry], size: int, floor: int | None) -> AuditPage:
    return AuditPage(list(found[:size]), found[size - 1].id if len(found) > size else floor)


def _indexed_conditions(query: AuditQuery, entry: type[AuditEntry]) -> list[ColumnElement[bool]]:
    wanted = (entry.actor, query.actor), (entry.action, query.action), (entry.case_id, query.case)
    conditions = [column == value for column, value in wanted if value is not None]
    return [*conditions, entry.case_id.is_(None)] if query.without_cases else conditions


def _floor(session: Session, condition: ColumnElement[bool]) -> int:
    ids = select(AuditEntry.id).where(condition).order_by(AuditEntry.id.desc())
    return session.scalar(ids.offset(_MOST_EXAMINED - 1).limit(1)) or 0


def _span(session: Session, query: AuditQuery, before: int | None) -> ColumnElement[bool]:
    """Days become entry numbers, which every index ends with."""
    end = audit.length(session) + 1

    def first_from(day: date) -> int:
        later = select(AuditEntry.id).where(AuditEntry.at >= datetime.combine(day, time()))
        return session.scalar(later.order_by(AuditEntry.at).limit(1)) or end

    low = first_from(query.since) if query.since else 0
    high = first_from(query.until + timedelta(days=1)) if query.until else end
    return (AuditEntry.id >= low) & (AuditEntry.id < min(high, before or high))
