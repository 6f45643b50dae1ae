"""Changing thresholds and silent mode, each time against the policy that its author saw."""

from sqlalchemy.orm import Session

from cxr_admin_ui.web.inputs import Id, Reasoned, Share
from cxr_node.faults import SetupError
from cxr_node.store import audit, policies
from cxr_node.store.tables import Policy


class PolicyChange(Reasoned):
    replaces: Id  #: the id of the policy in force
    flag_threshold: Share | None = None
    covid19_threshold: Share | None = None
    silent: bool | None = None


def apply(session: Session, actor: str, change: PolicyChange) -> Policy:
    current = _in_force(session, change)
    if change.flag_threshold in (0, 1):
        raise SetupError("the flag threshold must lie between 0 and 100%, and be neither")
    wanted = change.model_dump(exclude={"reason", "replaces"}, exclude_none=True)
    action = "silent mode changed" if list(wanted) == ["silent"] else "thresholds changed"
    return _change(session, actor, action, change, current, wanted)


def revert(session: Session, actor: str, change: PolicyChange, earlier: Policy) -> Policy:
    current = _in_force(session, change)
    if earlier.model_version != current.model_version:
        raise SetupError("those thresholds were set for another model version")
    wanted = {name: getattr(earlier, name) for name in ("flag_threshold", "covid19_threshold")}
    return _change(session, actor, "thresholds reverted", change, current, wanted)


def _in_force(session: Session, change: PolicyChange) -> Policy:
    audit.lock(session)
    current = policies.current(session)
    if current.id != change.replaces:
        raise SetupError(f"{current.actor} made a change meanwhile; look at it and try again")
    return current


def _change(
    session: Session,
    actor: str,
    action: str,
    change: PolicyChange,
    current: Policy,
    wanted: dict[str, object],
) -> Policy:
    if all(getattr(current, name) == value for name, value in wanted.items()):
        raise SetupError("that is what is in force already")
    return policies.change(session, actor, action, change.reason, **wanted)
