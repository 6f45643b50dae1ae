"""Verifying the audit trail."""

from dataclasses import dataclass

from sqlalchemy import func, select

from cxr_node.store.audit import entry_hash
from cxr_node.store.database import Database
from cxr_node.store.tables import AuditEntry, AuditHead

_STRETCH = 5000


class BrokenChain(Exception):
    """The trail is not as it was written. The message names the first entry that shows it."""


@dataclass(frozen=True)
class Anchor:
    """A point in the chain. Kept elsewhere, it shows even a trail that was rewritten whole."""

    length: int = 0
    hash: str = ""

    def __str__(self) -> str:
        return f"{self.length}:{self.hash}"


def verify(db: Database, kept: Anchor | None = None) -> Anchor:
    """Check the whole trail and return its end, or raise BrokenChain."""
    reached, end = Anchor(), head(db)
    while reached != end:
        reached = verify_stretch(db, reached, end)
    if kept and kept.length:
        with db.read() as session:
            if session.scalar(select(AuditEntry.hash).filter_by(id=kept.length)) != kept.hash:
                raise BrokenChain(f"entry {kept.length} is not the one that the anchor names")
    return end


def head(db: Database) -> Anchor:
    """The recorded end of the trail. Raise BrokenChain if an entry lies outside it."""
    first = select(func.min(AuditEntry.id)).scalar_subquery()
    last = select(func.max(AuditEntry.id)).scalar_subquery()
    with db.read() as session:
        row = session.execute(select(AuditHead.length, AuditHead.hash, first, last)).first()
    if row is None:
        raise BrokenChain("the record of the trail's end is missing")
    length, digest, lowest, highest = row
    if highest is not None and (lowest < 1 or highest > length):
        raise BrokenChain(f"entry {lowest if lowest < 1 else highest} lies outside the chain")
    return Anchor(length, digest)


def verify_stretch(db: Database, start: Anchor, end: Anchor) -> Anchor:
    """Check some thousands of entries after `start`, and return how far that reached."""
    entry, number, digest = AuditEntry, start.length, start.hash
    stop = min(number + _STRETCH, end.length)
    hashed = entry.id, entry.at, entry.actor, entry.action, entry.case_id, entry.details
    query = select(entry.hash, *hashed).where(entry.id > number, entry.id <= stop)
    with db.read() as session:
        try:
            for row in session.execute(query.order_by(entry.id)).yield_per(1):
                if row.id != number + 1:
                    break
                if (digest := entry_hash(digest, *row[1:])) != row.hash:
                    raise BrokenChain(f"entry {number + 1} was altered")
                number += 1
        except (TypeError, ValueError) as error:  # SQLite lets any column hold anything.
            raise BrokenChain(f"entry {number + 1} was altered") from error
    if number < stop:
        raise BrokenChain(f"entry {number + 1} was removed")
    if number == end.length and digest != end.hash:
        raise BrokenChain(f"the trail does not end as recorded, at entry {number}")
    return Anchor(number, digest)
