"""Users and API tokens."""

from typing import Literal

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import Select, select

from cxr_admin_ui.site import site
from cxr_admin_ui.web.access import for_admins, visitor
from cxr_admin_ui.web.inputs import Grant, Named
from cxr_node.faults import SetupError
from cxr_node.store import audit, credentials, users
from cxr_node.store.admin_tables import Credential, Purpose, UserRole
from cxr_node.store.tables import now

blueprint = Blueprint("people", __name__)


class UserChange(Named):
    do: Literal["role", "disable", "enable", "reset", "sign out"]
    role: UserRole | None = None


@blueprint.get("/users")
@for_admins
def index(**shown_once: str) -> str:
    """The users and tokens, with any secret that was just made."""
    with site.db.read() as session:
        return render_template(
            "people.html",
            users=users.everyone(session),
            invited=set(session.scalars(_invited())),
            tokens=credentials.tokens(session),
            roles={role: role.capitalize() for role in UserRole},
            now=now(),
            link_days=credentials.LINK_TERM.days,
            **shown_once,
        )


@blueprint.post("/users")
@for_admins
def add() -> ResponseReturnValue:
    """Invite a user."""
    grant = Grant.read()
    with site.db.write() as session:
        secret = users.invite(session, visitor.actor, grant.name, grant.role)
    return _with_link(grant.name, secret)


@blueprint.post("/users/change")
@for_admins
def change() -> ResponseReturnValue:
    """Change another user's role or access."""
    wanted, secret = UserChange.read(), None
    with site.db.write() as session:
        audit.lock(session)
        user = users.named(session, wanted.name)
        if user.actor == visitor.actor:
            raise SetupError("another admin has to change your own account")
        match wanted.do:
            case "reset":
                secret = users.reset(session, visitor.actor, user.name)
            case "sign out":
                credentials.revoke_all(session, user)
                audit.record(session, visitor.actor, "sessions ended", name=user.name)
            case "role":
                users.change(session, visitor.actor, user.name, role=wanted.role)
            case _:
                users.change(session, visitor.actor, user.name, disabled=wanted.do == "disable")
    if secret:
        return _with_link(user.name, secret)
    state = "signed out" if wanted.do == "sign out" else "disabled" if user.disabled else None
    flash(f"{user.name} is {state}." if state else f"{user.name} has the {user.role} role.")
    return redirect(url_for(".index"))


@blueprint.post("/tokens")
@for_admins
def create_token() -> ResponseReturnValue:
    """Make a token, and show it once."""
    grant = Grant.read()
    with site.db.write() as session:
        secret = credentials.create_token(
            session, visitor.actor, grant.name, grant.role, grant.days
        )
    return index(token=secret, owner=grant.name)


@blueprint.post("/tokens/revoke")
@for_admins
def revoke_token() -> ResponseReturnValue:
    """Withdraw a token."""
    name = Named.read().name
    with site.db.write() as session:
        credentials.revoke_token(session, visitor.actor, name)
    flash(f"The token {name} is revoked.")
    return redirect(url_for(".index"))


def _invited() -> Select[int | None]:
    live = Credential.expires_at > now()
    return select(Credential.user_id).filter_by(purpose=Purpose.LINK).where(live)


def _with_link(name: str, secret: str) -> str:
    root = (site.settings.web.public_url or request.host_url).rstrip("/")
    return index(link=root + url_for("account.welcome", secret=secret), owner=name)


@blueprint.get("/users/change")
@blueprint.get("/tokens")
@for_admins
def back_to_index() -> ResponseReturnValue:
    """The pages that show a secret once have these addresses, and forms on them lead back."""
    return redirect(url_for(".index"))
