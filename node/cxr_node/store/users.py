"""Users and their passwords. Nobody but its owner ever chooses or sees a password."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session
from werkzeug.security import generate_password_hash

from cxr_node.faults import SetupError
from cxr_node.store import audit, credentials
from cxr_node.store.admin_tables import Credential, Purpose, SignInAttempt, User, UserRole

SHORTEST_PASSWORD, LONGEST_PASSWORD = 12, 256
SET_UP_LINK_FILE = "set-up-link.txt"  # In data_dir, while the node has no admin.
HASH_METHOD = "scrypt:32768:8:3"
_FEWEST_DISTINCT_CHARACTERS = 5


def hash_password(password: str, name: str) -> str:
    """Slow by design, so call it outside any transaction."""
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise SetupError(f"a password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters")
    if len(set(password.lower().replace(name.lower(), ""))) < _FEWEST_DISTINCT_CHARACTERS:
        raise SetupError("that password is too repetitive, or too close to the user name")
    return generate_password_hash(password, HASH_METHOD)


def everyone(session: Session) -> list[User]:
    """All users by name, the disabled ones last."""
    return list(session.scalars(select(User).order_by(User.disabled, User.name)))


def named(session: Session, name: str) -> User:
    """The user of this name, or a SetupError."""
    user = session.scalar(select(User).filter_by(name=credentials.checked_name(name)))
    if user is None:
        raise SetupError(f"there is no user named {name}")
    return user


def has_admin(session: Session) -> bool:
    """Whether anyone can sign in and manage the others."""
    able = select(User.id).filter_by(role=UserRole.ADMIN, disabled=False)
    return session.scalar(able.where(User.password_hash.is_not(None)).limit(1)) is not None


def add(session: Session, actor: str, name: str, role: UserRole) -> User:
    """Add a user who has no password yet."""
    name = credentials.checked_name(name)
    audit.lock(session)
    if session.scalar(select(User.id).filter_by(name=name)):
        raise SetupError(f"there is already a user named {name}")
    session.add(user := User(name=name, role=role))
    audit.record(session, actor, "user added", name=name, role=role)
    return user


def invite(session: Session, actor: str, name: str, role: UserRole) -> str:
    """Add a user, and return the secret of the link by which they choose a password."""
    user = add(session, actor, name, role)
    return credentials.issue(session, Purpose.LINK, credentials.LINK_TERM, user=user)


def change(
    session: Session,
    actor: str,
    name: str,
    *,
    role: UserRole | None = None,
    disabled: bool | None = None,
) -> None:
    """Change a user's role or disable them, unless that leaves no admin."""
    audit.lock(session)
    user, had_admin = named(session, name), has_admin(session)
    before = {"role": user.role, "disabled": user.disabled}
    user.role = role or user.role
    user.disabled = user.disabled if disabled is None else disabled
    if had_admin and not has_admin(session):
        raise SetupError(f"{user.name} is the only admin; make another first")
    if user.disabled:
        credentials.revoke_all(session, user)
    after = {"role": user.role, "disabled": user.disabled}
    if after != before:
        audit.record(session, actor, "user changed", name=user.name, before=before, after=after)


def reset(session: Session, actor: str, name: str) -> str:
    """End a user's password and sessions, and return the secret of a link to choose anew."""
    audit.lock(session)
    user = named(session, name)
    if user.disabled:
        raise SetupError(f"{user.name} is disabled")
    user.password_hash = None
    credentials.revoke_all(session, user)
    secret = credentials.issue(session, Purpose.LINK, credentials.LINK_TERM, user=user)
    audit.record(session, actor, "password reset", name=user.name)
    return secret


def set_password(session: Session, actor: str, user: User, password_hash: str) -> None:
    """This ends every session and link that the user has, and lifts any throttling."""
    audit.lock(session)
    user.password_hash = password_hash
    credentials.revoke_all(session, user)
    session.execute(delete(SignInAttempt).filter_by(name_digest=credentials.digest_of(user.name)))
    if has_admin(session):
        session.execute(delete(Credential).filter_by(purpose=Purpose.LINK, user_id=None))
    audit.record(session, actor, "password set", name=user.name)


def set_up_link(session: Session) -> str | None:
    """The secret of a link that creates an admin, unless there is one. Earlier links stay good."""
    audit.lock(session)
    if has_admin(session):
        return None
    return credentials.issue(session, Purpose.LINK, credentials.LINK_TERM)


def redeem_link(session: Session, secret: str, name: str, password_hash: str) -> User:
    """Set a password. `name` counts only for a set-up link, which has no user yet."""
    audit.lock(session)
    link = credentials.find(session, Purpose.LINK, secret)
    if link is None or (link.user is None and has_admin(session)):
        raise SetupError("this link has been used or has expired")
    user = link.user or add(session, "set-up link", name, UserRole.ADMIN)
    set_password(session, user.actor, user, password_hash)
    return user
