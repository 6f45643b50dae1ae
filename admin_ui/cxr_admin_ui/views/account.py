"""Signing in and out, and choosing a password."""

import re
from datetime import timedelta
from http import HTTPStatus

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask import session as cookie
from flask.typing import ResponseReturnValue
from flask_login import login_user

from cxr_admin_ui.site import site
from cxr_admin_ui.web.access import Visitor, for_viewers, open_to_all, visitor
from cxr_admin_ui.web.formats import sentence
from cxr_admin_ui.web.inputs import Input, Named, Password, Prose
from cxr_node.faults import SetupError
from cxr_node.store import audit, credentials, users
from cxr_node.store.admin_tables import Purpose, User
from cxr_node.store.sign_in import WINDOW, Throttled, authenticate, open_session

blueprint = Blueprint("account", __name__)

_THROTTLED = f"too many failed attempts; wait {WINDOW.seconds // 60} minutes"


class SignIn(Named):
    password: Password = ""


class NewPassword(Input):
    name: Prose = ""
    current: Password = ""
    password: Password
    again: Password = ""

    def hashed(self, name: str) -> str:
        """The new password's hash, if it was typed twice alike and is sound."""
        if self.password != self.again:
            raise SetupError("the two passwords differ")
        return users.hash_password(self.password, name)


@blueprint.route("/login", methods=["GET", "POST"])
@open_to_all
def sign_in() -> ResponseReturnValue:
    """Show the sign-in form, or check it and begin a session."""
    status = HTTPStatus.OK
    if request.method == "POST":
        form = SignIn.read()
        try:
            user = authenticate(site.db, form.name, form.password, _address())
            if user and _begin_session(user):
                return redirect(_page_wanted())
            problem, status = "the name or the password is wrong", HTTPStatus.UNAUTHORIZED
        except Throttled:
            problem, status = _THROTTLED, HTTPStatus.TOO_MANY_REQUESTS
        flash(sentence(problem), "error")
    elif visitor.is_authenticated:
        return redirect(_page_wanted())
    with site.db.read() as session:
        return render_template("sign_in.html", has_admin=users.has_admin(session)), status


@blueprint.post("/logout")
@for_viewers
def sign_out() -> ResponseReturnValue:
    """End this session."""
    _require_a_person()
    with site.db.write() as session:
        audit.lock(session)
        credentials.revoke(session, visitor.secret)
        audit.record(session, visitor.actor, "signed out")
    cookie.clear()
    return redirect(url_for(".sign_in"))


@blueprint.route("/welcome/<secret>", methods=["GET", "POST"])
@open_to_all
def welcome(secret: str) -> ResponseReturnValue:
    """Let the holder of a one-time link choose a password."""
    with site.db.read() as session:
        link = credentials.find(session, Purpose.LINK, secret)
    if link is None:
        abort(410, "This link has been used or has expired. An admin can make a new one.")
    status = HTTPStatus.OK
    if request.method == "POST":
        form = NewPassword.read()
        try:
            name = link.user.name if link.user else credentials.checked_name(form.name)
            hashed = form.hashed(name)
            with site.db.write() as session:
                user = users.redeem_link(session, secret, name, hashed)
            _begin_session(user)
            return redirect(url_for("overview.index"))
        except SetupError as error:
            flash(sentence(str(error)), "error")
            status = HTTPStatus.BAD_REQUEST
    return render_template("welcome.html", user=link.user), status


@blueprint.route("/account", methods=["GET", "POST"])
@for_viewers
def password() -> ResponseReturnValue:
    """Let a user change their own password."""
    _require_a_person()
    if request.method != "POST":
        return render_template("account.html")
    form = NewPassword.read()
    try:
        checked = authenticate(site.db, visitor.name, form.current, _address())
    except Throttled as error:
        raise SetupError(_THROTTLED) from error
    if checked is None:
        raise SetupError("the current password is wrong")
    hashed = form.hashed(visitor.name)
    with site.db.write() as session:
        user = session.get_one(User, checked.id)
        users.set_password(session, visitor.actor, user, hashed)
    _begin_session(user)
    flash("Your password is changed, and your other sessions have ended.")
    return redirect(url_for(".password"))


@blueprint.get("/session")
@for_viewers
def still_signed_in() -> ResponseReturnValue:
    """Pages ask, so that an unattended screen stops showing patients when its session ends."""
    return "", HTTPStatus.NO_CONTENT


def _begin_session(user: User) -> bool:
    term = timedelta(hours=site.settings.web.session_hours)
    with site.db.write() as session:
        secret = open_session(session, user, term, _address())
    cookie.clear()
    return bool(secret and login_user(Visitor(user.name, user.role, secret, is_token=False)))


def _page_wanted() -> str:
    wanted = request.args.get("next", "")
    return wanted if re.fullmatch(r"/[a-z][!-~]*", wanted) else url_for("overview.index")


def _address() -> str:
    return (request.remote_addr or "")[:64]


def _require_a_person() -> None:
    if visitor.is_token:
        abort(403, "A token has no account.")
