"""Checking a password, with throttling that every web process shares."""

import threading
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session
from werkzeug.security import check_password_hash

from cxr_node.store import audit, credentials
from cxr_node.store.admin_tables import Purpose, SignInAttempt, User
from cxr_node.store.database import Database
from cxr_node.store.tables import now
from cxr_node.store.users import HASH_METHOD

WINDOW = timedelta(minutes=15)
# One machine cannot lock a user out of the others, and many machines cannot guess freely.
_FAILURES_OF_NAME_AT_ADDRESS, _FAILURES_OF_NAME, _FAILURES_AT_ADDRESS = 5, 25, 50
_NOBODYS_HASH = f"{HASH_METHOD}$salt$"  # So that an unknown name takes as long as a known one.
_HASHING = threading.Lock()  # Each check takes a core and 32 MB, which triage may need.


class Throttled(Exception):
    """There have been too many failures lately, so the password was not looked at."""


def authenticate(db: Database, name: str, password: str, address: str) -> User | None:
    """The user, if the password is theirs. Raise Throttled after too many failures."""
    name = name.strip().lower()
    attempt = {"name_digest": credentials.digest_of(name), "address": address}
    with db.read() as session:  # A flood of refusals then never takes the write lock.
        _check_throttle(session, **attempt)
    with db.write(durable=False) as session:
        # Counted before the slow check, so that guesses made side by side count too.
        audit.lock(session)
        _check_throttle(session, **attempt)
        session.execute(delete(SignInAttempt).where(SignInAttempt.at < now() - WINDOW))
        session.add(SignInAttempt(**attempt))
        user = session.scalar(select(User).filter_by(name=name))
    with _HASHING:
        right = check_password_hash((user and user.password_hash) or _NOBODYS_HASH, password)
    with db.write() as session:
        audit.lock(session)
        if user and right and not user.disabled:
            session.execute(delete(SignInAttempt).filter_by(**attempt))
            return user
        known = user.name if user else "(no such user)"
        audit.record(session, "anonymous", "sign-in failed", name=known, address=address)
    return None


def open_session(session: Session, checked: User, term: timedelta, address: str) -> str | None:
    """Return a session's secret, or None if the password was changed while it was checked."""
    audit.lock(session)
    user = session.get_one(User, checked.id)
    if user.disabled or user.password_hash != checked.password_hash:
        return None
    user.signed_in_at = now()
    secret = credentials.issue(session, Purpose.SESSION, term, user=user, used_at=now())
    audit.record(session, user.actor, "signed in", address=address)
    return secret


def _check_throttle(session: Session, name_digest: str, address: str) -> None:
    same = SignInAttempt.name_digest == name_digest, SignInAttempt.address == address
    recent = select(*same).where(SignInAttempt.at >= now() - WINDOW, same[0] | same[1])
    failures = session.execute(recent).all()
    if (
        sum(map(all, failures)) >= _FAILURES_OF_NAME_AT_ADDRESS
        or sum(of_name for of_name, _ in failures) >= _FAILURES_OF_NAME
        or sum(at_address for _, at_address in failures) >= _FAILURES_AT_ADDRESS
    ):
        raise Throttled
