"""What is known of each destination from the attempts to reach it."""

from sqlalchemy import bindparam, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from cxr_node.store.tables import DestinationHealth, now

_RECOVERY = (
    update(DestinationHealth)
    .where(DestinationHealth.name == bindparam("recovered"), DestinationHealth.error.is_not(None))
    .values(failing_since=None, error=None)
)


def failed(session: Session, name: str, reason: str) -> None:
    """Count a failed attempt, and keep its reason in view."""
    health = _row(session, name)
    health.failures += 1
    health.failing_since, health.error = health.failing_since or now(), reason


def recovered(session: Session, name: str) -> None:
    """Note that a destination works."""
    session.connection().execute(_RECOVERY, {"recovered": name})


def failing(session: Session) -> set[str]:
    """The names of the destinations whose last attempt failed."""
    names = select(DestinationHealth.name).where(DestinationHealth.error.is_not(None))
    return set(session.scalars(names))


def _row(session: Session, name: str) -> DestinationHealth:
    if health := session.get(DestinationHealth, name, with_for_update=True):
        return health
    try:
        with session.begin_nested():
            session.add(DestinationHealth(name=name))
    except IntegrityError:
        pass  # Another worker's courier was first.
    return session.get_one(DestinationHealth, name, with_for_update=True)
