"""Counts of the associations that were refused or aborted, by caller and reason."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from cxr_node.store.tables import Table, now

MOST_ROWS = 200


class Outcome(StrEnum):
    REFUSED = "refused"  # Before it could carry anything.
    ABORTED = "aborted"


class Refusal(NamedTuple):
    """With only an outcome, it stands for all those whose details were not kept."""

    outcome: str
    caller: str = ""
    address: str = ""
    reason: str = ""


class RefusedAssociation(Table):
    """How often one Refusal has happened. A change here needs a migration beside it."""

    __tablename__ = "refused_associations"

    outcome: Mapped[str] = mapped_column(primary_key=True)
    caller: Mapped[str] = mapped_column(primary_key=True)
    address: Mapped[str] = mapped_column(primary_key=True)
    reason: Mapped[str] = mapped_column(primary_key=True)
    times: Mapped[int]
    last_at: Mapped[datetime]


_DETAILED = RefusedAssociation.reason != ""
_LATEST = select(RefusedAssociation).where(_DETAILED).order_by(RefusedAssociation.last_at.desc())


def add(session: Session, counts: Mapping[Refusal, int]) -> None:
    """Count these. The oldest rows past MOST_ROWS lose their details, and stay in the totals."""
    for refusal, times in sorted(counts.items()):
        _add(session, refusal, times)
    for row in session.scalars(_LATEST.offset(MOST_ROWS).with_for_update()).all():
        session.delete(row)
        _add(session, Refusal(row.outcome), row.times)


def _add(session: Session, refusal: Refusal, times: int) -> None:
    if row := session.get(RefusedAssociation, tuple(refusal), with_for_update=True):
        row.times, row.last_at = row.times + times, now()
    else:
        session.add(RefusedAssociation(**refusal._asdict(), times=times, last_at=now()))


def latest(session: Session, since: datetime, limit: int) -> list[RefusedAssociation]:
    """The most recent, with refusals first: no image from such a caller gets in."""
    first = (RefusedAssociation.outcome != Outcome.REFUSED, RefusedAssociation.last_at.desc())
    recent = select(RefusedAssociation).where(_DETAILED, RefusedAssociation.last_at > since)
    return list(session.scalars(recent.order_by(*first).limit(limit)))


def totals(session: Session) -> dict[str, int]:
    """How many there have ever been, by outcome."""
    sums = select(RefusedAssociation.outcome, func.sum(RefusedAssociation.times))
    found = session.execute(sums.group_by(RefusedAssociation.outcome))
    return dict.fromkeys(map(str, Outcome), 0) | {outcome: int(times) for outcome, times in found}
