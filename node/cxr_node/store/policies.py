"""The model version, thresholds and silent mode in force, with their history."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_models.findings import Threshold
from cxr_models.version import format1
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


def from_audit(fields: Mapping[str, Any]) -> Policy:
    """A policy as any release wrote it in the audit trail. It belongs to no session."""
    if "thresholds" in fields:
        thresholds = {key: Threshold(**each) for key, each in fields["thresholds"].items()}
    else:
        thresholds = format1.thresholds_in(dict(fields))
    return Policy(
        model_version=fields["model_version"], thresholds=thresholds, silent=fields["silent"]
    )
