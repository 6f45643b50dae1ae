"""The model version, thresholds and silent mode in force, with their history."""

from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_node.store import audit
from cxr_node.store.tables import Policy

_FIELDS = ("model_version", "thresholds", "silent")
_LATEST = select(Policy).order_by(Policy.id.desc()).limit(1)


def current(session: Session) -> Policy:
    """The policy in force."""
    return session.scalars(_LATEST).one()


def change(session: Session, actor: str, action: str, reason: str, **changes: Any) -> Policy:
    """Put a new policy in force, keeping whatever `changes` leaves out."""
    audit.lock(session)
    last = session.scalar(_LATEST)
    before = {field: getattr(last, field) for field in _FIELDS} if last else {}
    policy = Policy(actor=actor, reason=reason, **before | changes)
    session.add(policy)
    moved = to_jsonable_python({"before": before, "after": before | changes})
    audit.record(session, actor, action, reason=reason, **moved)
    return policy
