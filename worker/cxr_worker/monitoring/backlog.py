"""What is still to be analysed and sent, as the metrics and the overview both report it."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cxr_node.store.integrity import DAMAGED_IMAGE
from cxr_node.store.tables import Delivery, Job, Priority


class Analyses(NamedTuple):
    live: int
    oldest: datetime | None  #: of the live ones
    backfilled: int


class Deliveries(NamedTuple):
    waiting: int = 0
    oldest: datetime | None = None  #: of those waiting
    awaiting_commitment: int = 0


def analyses(session: Session) -> Analyses:
    """The images that wait for analysis."""
    live = Job.priority < Priority.BACKGROUND
    waiting = session.execute(select(func.count(), func.min(Job.created_at)).where(live)).one()
    behind = session.scalars(select(func.count(Job.id)).where(~live)).one()
    return Analyses(waiting[0], waiting[1], behind)


def damaged_images(session: Session) -> int:
    """How many cases wait because their file is missing or damaged."""
    return session.scalars(select(func.count(Job.id)).where(Job.error == DAMAGED_IMAGE)).one()


def deliveries(session: Session) -> dict[str, Deliveries]:
    """By the name of each destination that has any unfinished."""
    stored = Delivery.asked_at.is_not(None) & Delivery.error.is_(None)
    due = select(
        Delivery.destination,
        func.count().filter(~stored),
        func.min(Delivery.created_at).filter(~stored),
        func.count().filter(stored),
    )
    rows = session.execute(due.where(Delivery.due_at.is_not(None)).group_by(Delivery.destination))
    return {name: Deliveries(count, oldest, asked) for name, count, oldest, asked in rows}
