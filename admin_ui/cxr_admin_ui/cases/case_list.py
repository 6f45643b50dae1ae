"""Which cases a list holds, and in what order: by day, and flagged first within each."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

import numpy as np
from sqlalchemy import ColumnElement, func, literal, select, union_all
from sqlalchemy.orm import Session

from cxr_admin_ui.cases.case_index import CaseIndex, Column, Facts, Mask, blocks
from cxr_admin_ui.web.inputs import Day, Id, Input, Words
from cxr_node.faults import SetupError
from cxr_node.status import Status
from cxr_node.store.tables import Case, Delivery, DestinationHealth

OUTCOMES = {
    "flagged": "Flagged",
    "covid19": "Flagged as COVID-19",
    "unflagged": "Not flagged",
    "declined": "Declined",
    "failed": "Failed",
    "ignored": "Ignored",
    "queued": "Waiting",
}
FAILURES = (Status.FAILED, Status.QUARANTINED, Status.REFUSED)
_MOST_MATCHES = 30_000
_ID_BITS = 32
_NO_KEY = 2**63 - 1
_UNFINISHED = Delivery.due_at.is_not(None)
# While a destination is down, only the result at the head of its outbox is tried.
_FAILING = Delivery.error.is_not(None) | Delivery.destination.in_(
    select(DestinationHealth.name).where(DestinationHealth.error.is_not(None))
)


class CaseFilter(Input):
    since: Day | None = None
    until: Day | None = None
    outcome: (
        Literal["flagged", "covid19", "unflagged", "declined", "failed", "ignored", "queued"] | None
    ) = None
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
class Listing:
    """Each case has a key, and the highest comes first."""

    facts: Facts
    matches: Mask
    flagged_first: bool
    ceiling: int = _NO_KEY  #: only keys below it are listed

    def keys_of(self, ids: Column) -> Column:
        rank = self.facts.day[ids].astype(np.int64) * 2
        if self.flagged_first:
            rank += self.facts.flagged[ids]
        return np.asarray(rank << _ID_BITS | ids)

    def key_blocks(self) -> Iterator[Column]:
        """In no order."""
        for block in blocks(self.matches):
            keys = self.keys_of(np.flatnonzero(self.matches[block]) + block.start)
            yield keys[keys < self.ceiling]

    def __len__(self) -> int:
        if self.ceiling == _NO_KEY:
            return int(np.count_nonzero(self.matches))
        return sum(map(len, self.key_blocks()))

    def below(self, key: int | None) -> Listing:
        return self if key is None else replace(self, ceiling=key)

    def first(self, count: int) -> list[int]:
        """The leading keys, in order."""
        leading = [
            np.partition(keys, -count)[-count:].tolist() if len(keys) > count else keys.tolist()
            for keys in self.key_blocks()
        ]
        return sorted(chain(*leading), reverse=True)[:count]

    def batches(self, size: int) -> Iterator[list[int]]:
        ordered = np.concatenate(list(self.key_blocks()))
        ordered.sort()
        return (ordered[::-1][at : at + size].tolist() for at in range(0, len(ordered), size))


def case_id(key: int) -> int:
    return key & ((1 << _ID_BITS) - 1)


def _matching(session: Session, index: CaseIndex, facts: Facts, wanted: CaseFilter) -> Mask:
    mask: Mask = facts.status > 0
    if wanted.since:
        mask &= facts.day >= wanted.since.toordinal()
    if wanted.until:
        mask &= facts.day <= wanted.until.toordinal()
    if wanted.outcome:
        mask &= _with_outcome(facts, wanted.outcome)
    for name in ("sender", "device", "version"):
        if value := getattr(wanted, name):
            mask &= getattr(facts, name) == index.place(value)
    if wanted.models:
        mask &= facts.analysed & (facts.models_disagree == (wanted.models == "disagree"))
    if wanted.reviewed in ("no", "yes"):
        mask &= (facts.label > 0) == (wanted.reviewed == "yes")
    elif wanted.reviewed:
        mask &= facts.judged & ((facts.flagged == facts.diseased) == (wanted.reviewed == "agreed"))
    if wanted.origin:
        mask &= facts.backfilled == (wanted.origin == "backfill")
    if wanted.delivery:
        due = select(Delivery.case_id).where(_UNFINISHED)
        due = due.where(_FAILING) if wanted.delivery == "failing" else due
        mask &= _only(facts, session.connection().scalars(due))
    if wanted.search:
        mask &= _only(facts, _search(session, wanted.search))
    return mask


def _only(facts: Facts, ids: Iterable[int]) -> Mask:
    found, places = np.zeros(len(facts), np.bool_), np.fromiter(ids, np.int64)
    found[places[places < len(found)]] = True
    return found


def listing(session: Session, index: CaseIndex, wanted: CaseFilter) -> Listing:
    facts = index.facts()
    return Listing(facts, _matching(session, index, facts, wanted), wanted.order == "flagged")


def failing_among(session: Session, cases: list[Case]) -> set[int]:
    """Those with a result that could not be delivered."""
    own = select(Delivery.case_id, _UNFINISHED & _FAILING)
    rows = session.execute(own.where(Delivery.case_id.in_([case.id for case in cases])))
    return {case for case, failing in rows if failing}


def cases_of(session: Session, keys: list[int]) -> list[Case]:
    ids = list(map(case_id, keys))
    by_id = {case.id: case for case in session.scalars(select(Case).where(Case.id.in_(ids)))}
    return [by_id[each] for each in ids]


@dataclass(frozen=True)
class Neighbours:
    previous: int | None
    next: int | None
    to_review: int | None  #: the next that has no label, going round to the top if need be


def neighbours(session: Session, index: CaseIndex, wanted: CaseFilter, of: int) -> Neighbours:
    listed = listing(session, index, wanted)
    facts, own = listed.facts, int(listed.keys_of(np.array([of]))[0])
    previous = min(int(keys[keys > own].min(initial=_NO_KEY)) for keys in listed.key_blocks())
    unreviewed = replace(listed, matches=listed.matches & facts.analysed & (facts.label == 0))
    unreviewed.matches[of] = False

    def top(of_list: Listing) -> int | None:
        return next(map(case_id, of_list.first(1)), None)

    return Neighbours(
        None if previous == _NO_KEY else case_id(previous),
        top(listed.below(own)),
        top(unreviewed.below(own)) or top(unreviewed),
    )


def _with_outcome(facts: Facts, outcome: str) -> Mask:
    match outcome:
        case "flagged":
            return facts.flagged
        case "covid19":
            return facts.covid19_named
        case "unflagged":
            return facts.analysed & ~facts.flagged
        case "failed":
            return facts.are(*FAILURES)
    return facts.are(Status(outcome))


def _search(session: Session, term: str) -> list[int]:
    """A whole patient ID, accession number or study UID, the start of a name, or `#case`."""
    exact = {term, term.upper(), term.lower()}
    # "Doe, Jane" and "doe jane" for DOE^JANE, and "van der Berg" as it is.
    names = {term, re.sub(r"\s*,\s*", "^", term), re.sub(r"\s+", "^", term, count=1)}
    names.add("^".join(term.rsplit(maxsplit=1)))
    # SQLite's lower() leaves letters outside ASCII as they are.
    spellings = {
        "".join(c.lower() if c.isascii() else c for c in cased)
        for name in names
        for cased in (name, name.lower(), name.upper(), name.title())
    }
    conditions: list[ColumnElement[bool]] = [
        column.in_(exact) for column in (Case.patient_id, Case.accession, Case.study_uid)
    ]
    if number := re.fullmatch(r"(?:#|case )([0-9]{1,18})", term.lower()):
        conditions.append(Case.id == int(number[1]))
    postgresql = session.get_bind().dialect.name == "postgresql"
    at_least, less = ("~>=~", "~<~") if postgresql else (">=", "<")  # By bytes, as is the index.
    for spelling in spellings:
        start, folded = func.lower(spelling), func.lower(Case.patient_name)
        end = start.concat(literal("\U0010ffff")).self_group()
        conditions.append(folded.bool_op(at_least)(start) & folded.bool_op(less)(end))
    matches = union_all(*(select(Case.id).where(each) for each in conditions))
    ids: list[int] = list(session.connection().scalars(matches.limit(_MOST_MATCHES + 1)))
    if len(ids) > _MOST_MATCHES:
        raise SetupError(f"that matches more than {_MOST_MATCHES:,} cases; type more of it")
    return ids
