"""The audit trail: append-only, each entry chained to the one before by SHA-256."""

import hashlib
import json
from datetime import datetime

from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from cxr_node.store.tables import AuditEntry, AuditHead, now

NODE = "node"  # The actor of what the node does by itself.

_HEAD = select(AuditHead.length, AuditHead.hash).with_for_update()
_APPEND, _ADVANCE = insert(AuditEntry), update(AuditHead)


def entry_hash(
    previous: str, id: int, at: datetime, actor: str, action: str, case_id: int | None, details: str
) -> str:
    """The hash of an entry, which covers that of the one before."""
    fields = [previous, id, at.isoformat(), actor, action, case_id, details]
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()


def record(
    session: Session, actor: str, action: str, case_id: int | None = None, /, **details: object
) -> None:
    """Add an entry to the transaction of the change that it describes.

    Call it last: it locks the head of the chain, and so every other writer, until the commit.
    """
    session.flush()
    run = session.connection().execute
    length, previous = run(_HEAD).one()
    number, at, text = length + 1, now(), json.dumps(details, sort_keys=True, default=str)
    digest = entry_hash(previous, number, at, actor, action, case_id, text)
    entry = {"at": at, "actor": actor, "action": action, "case_id": case_id, "details": text}
    run(_APPEND, {"id": number, "hash": digest, **entry})
    run(_ADVANCE, {"length": number, "hash": digest})


def lock(session: Session) -> None:
    """Keep every other audited change out until this transaction ends."""
    session.execute(select(AuditHead.id).with_for_update())


def length(session: Session) -> int:
    """Entries are numbered in the order of their commits, so all up to this one can be read."""
    return session.scalars(select(AuditHead.length)).one()
