"""Sessions, API tokens and one-time links: random secrets that expire and can be revoked."""

import hashlib
import re
import secrets
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from cxr_node.faults import SetupError
from cxr_node.store import audit
from cxr_node.store.admin_tables import Credential, Purpose, User, UserRole
from cxr_node.store.tables import now

LINK_TERM = timedelta(days=3)


def digest_of(text: str) -> str:
    """What is stored in place of a secret."""
    return hashlib.sha256(text.encode()).hexdigest()


def checked_name(text: str) -> str:
    """The name of a user or a token, as it is stored."""
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._@-]{0,63}", name):
        raise SetupError("a name is up to 64 letters, digits and . _ @ -, with no spaces")
    return name


def issue(session: Session, purpose: Purpose, term: timedelta, **fields: object) -> str:
    """Return the secret, which cannot be read again."""
    expired = Credential.expires_at < now()
    session.execute(delete(Credential).where(expired, Credential.purpose != Purpose.TOKEN))
    secret = f"cxr_{secrets.token_hex(24)}"
    session.add(
        Credential(digest=digest_of(secret), purpose=purpose, expires_at=now() + term, **fields)
    )
    return secret


def find(session: Session, purpose: Purpose, secret: str) -> Credential | None:
    """The credential with this secret, unless it has expired or its user is disabled."""
    found = session.get(Credential, digest_of(secret))
    if found is None or found.purpose is not purpose or found.expires_at <= now():
        return None
    return None if found.user and found.user.disabled else found


def revoke(session: Session, secret: str) -> None:
    """End the credential with this secret."""
    session.execute(delete(Credential).filter_by(digest=digest_of(secret)))


def revoke_all(session: Session, user: User) -> None:
    """End a user's sessions and links."""
    session.execute(delete(Credential).filter_by(user_id=user.id))


def tokens(session: Session) -> list[Credential]:
    """Every API token, by name."""
    query = select(Credential).filter_by(purpose=Purpose.TOKEN).order_by(Credential.name)
    return list(session.scalars(query))


def create_token(session: Session, actor: str, name: str, role: UserRole, days: int) -> str:
    """Return the secret of a new API token."""
    name = checked_name(name)
    audit.lock(session)
    if session.scalar(select(Credential.name).filter_by(name=name)):
        raise SetupError(f"there is already a token named {name}")
    secret = issue(session, Purpose.TOKEN, timedelta(days=days), name=name, role=role)
    audit.record(session, actor, "token created", name=name, role=role, days=days)
    return secret


def revoke_token(session: Session, actor: str, name: str) -> None:
    """End the API token of this name."""
    name = checked_name(name)
    audit.lock(session)
    token = session.scalar(select(Credential).filter_by(name=name))
    if token is None:
        raise SetupError(f"there is no token named {name}")
    session.delete(token)
    audit.record(session, actor, "token revoked", name=name)
