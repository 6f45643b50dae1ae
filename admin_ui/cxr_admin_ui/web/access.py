"""Who is asking, and whether they may. A route that does not say whom it is for is closed."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar, cast

from flask import Flask, Request, abort, current_app, request
from flask_login import LoginManager, current_user
from flask_wtf import CSRFProtect
from sqlalchemy import update

from cxr_admin_ui.site import site
from cxr_node.store import credentials
from cxr_node.store.admin_tables import Credential, Purpose, UserRole
from cxr_node.store.tables import now

View = TypeVar("View", bound=Callable[..., object])


@dataclass(frozen=True)
class Visitor:
    """What Flask-Login calls a user: a person's session, or an API token."""

    name: str
    role: UserRole
    secret: str
    is_token: bool
    is_authenticated = is_active = True

    def get_id(self) -> str:
        """What Flask-Login keeps in the cookie."""
        return self.secret

    @property
    def actor(self) -> str:
        """The visitor's name in the audit trail."""
        return f"{'token' if self.is_token else 'user'}:{self.name}"

    def may(self, role: str) -> bool:
        """Whether the visitor has this role or a higher one."""
        return self.role.includes(UserRole(role))


visitor = cast(Visitor, current_user)


def open_to_all[View: Callable[..., object]](view: View) -> View:
    """Mark a view as needing no sign-in."""
    vars(view)["role"] = None
    return view


def needs(role: UserRole) -> Callable[[View], View]:
    """Mark a view as being for this role and higher ones."""

    def mark(view: View) -> View:
        vars(view)["role"] = role
        return view

    return mark


for_viewers, for_reviewers, for_admins = map(needs, UserRole)


def is_refresh() -> bool:
    """Whether a page is updating itself, which shows no sign of anyone being there."""
    return "X-Refresh" in request.headers


def protect(app: Flask) -> None:
    """Check the role and the CSRF token of every request."""
    app.config.update(WTF_CSRF_CHECK_DEFAULT=False, WTF_CSRF_TIME_LIMIT=None)
    csrf = CSRFProtect(app)
    logins = LoginManager(app, add_context_processor=False)
    logins.session_protection = None  # Sessions are checked against the database instead.
    logins.user_loader(_from_session)
    logins.request_loader(_from_token)

    @app.before_request
    def admit() -> None:
        if request.endpoint in (None, "static"):
            return
        role = vars(current_app.view_functions[request.endpoint or ""])["role"]
        if role and not visitor.is_authenticated:
            abort(401)
        if role and not visitor.may(role):
            abort(403, f"This needs the {role} role, and yours is {visitor.role}.")
        if not (role and visitor.is_token):  # A browser never sends a token unasked.
            csrf.protect()


def _from_session(secret: str) -> Visitor | None:
    with site.db.read() as session:
        found = credentials.find(session, Purpose.SESSION, secret)
    idle_limit = timedelta(minutes=site.settings.web.idle_minutes)
    if not (found and found.user and found.used_at and now() - found.used_at < idle_limit):
        return None
    if not is_refresh():
        _touch(found, idle_limit / 30)
    return Visitor(found.user.name, found.user.role, secret, is_token=False)


def _from_token(asked: Request) -> Visitor | None:
    offered = asked.authorization
    if offered is None or offered.type != "bearer" or not offered.token:
        return None
    with site.db.read() as session:
        found = credentials.find(session, Purpose.TOKEN, offered.token)
    if not (found and found.name and found.role):
        return None
    _touch(found, timedelta(minutes=5))
    return Visitor(found.name, found.role, offered.token, is_token=True)


def _touch(credential: Credential, at_most_every: timedelta) -> None:
    if credential.used_at is None or now() - credential.used_at > at_most_every:
        with site.db.write(durable=False) as session:
            same = update(Credential).filter_by(digest=credential.digest)
            session.execute(same.values(used_at=now()))
