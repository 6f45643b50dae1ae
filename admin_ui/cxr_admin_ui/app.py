"""The Flask application."""

from http import HTTPStatus
from importlib.metadata import version
from urllib.parse import urlsplit

from flask import Flask, Response, flash, make_response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError
from pydantic import ValidationError
from sqlalchemy import select
from werkzeug.exceptions import (
    BadRequest,
    Conflict,
    HTTPException,
    ServiceUnavailable,
    Unauthorized,
)
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.routing import IntegerConverter

from cxr_admin_ui.monitoring import probes
from cxr_admin_ui.site import Site
from cxr_admin_ui.views import BLUEPRINTS
from cxr_admin_ui.web import access, formats, inputs
from cxr_node.faults import SetupError, Unavailable
from cxr_node.store.admin_tables import CookieKey

_LARGEST_UPLOAD_BYTES = 8 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; font-src 'self'; connect-src 'self'; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class _RowNumber(IntegerConverter):
    regex = "[0-9]{1,18}"  # No more than a database's integer holds.


def create_app(site: Site) -> Flask:
    """The pages, the API and the probes of one node."""
    app, web = Flask(__name__), site.settings.web
    app.extensions["site"] = site
    with site.db.read() as session:
        app.secret_key = session.scalars(select(CookieKey.key)).one()
    app.config.update(
        MAX_CONTENT_LENGTH=_LARGEST_UPLOAD_BYTES,
        SESSION_COOKIE_NAME=f"cxr_triage_{web.port}",  # Browsers share cookies between ports.
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=web.url.startswith("https:"),
    )
    if web.behind_proxy:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=1, x_proto=1, x_host=1)  # type: ignore[method-assign]
    app.url_map.converters["int"] = _RowNumber
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(formats.FILTERS)
    app.jinja_env.globals.update(
        visitor=access.visitor, zone=formats.zone, release=version("cxr-triage")
    )
    access.protect(app)
    for blueprint in (probes.blueprint, *BLUEPRINTS):
        app.register_blueprint(blueprint)
    app.after_request(_harden)
    app.register_error_handler(HTTPException, _refuse)
    app.register_error_handler(Unauthorized, _ask_to_sign_in)
    app.register_error_handler(CSRFError, lambda _: _mistake(BadRequest("the page had expired")))
    app.register_error_handler(ValidationError, lambda e: _mistake(BadRequest(inputs.describe(e))))
    app.register_error_handler(SetupError, lambda error: _mistake(Conflict(str(error))))
    app.register_error_handler(Unavailable, lambda _: _refuse(_unavailable(site)))
    return app


def _unavailable(site: Site) -> ServiceUnavailable:
    if site.db.damage:
        return ServiceUnavailable("The node's database is damaged. Restore it from a backup.")
    return ServiceUnavailable("The node cannot reach its database or storage. Try again shortly.")


def _harden(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    if request.is_secure:
        response.headers["Strict-Transport-Security"] = "max-age=31536000"
    return response


def _is_for_a_program() -> bool:
    return request.path.startswith("/api/") or request.blueprint == "probes" or access.is_refresh()


def _refuse(error: HTTPException) -> ResponseReturnValue:
    status = error.code or HTTPStatus.INTERNAL_SERVER_ERROR
    if _is_for_a_program():
        return {"error": error.description}, status
    return render_template("error.html", error=error), status


def _ask_to_sign_in(_: Unauthorized) -> ResponseReturnValue:
    if _is_for_a_program() or request.authorization:
        answer = make_response({"error": "sign in, or send a valid token"}, HTTPStatus.UNAUTHORIZED)
        answer.headers["WWW-Authenticate"] = "Bearer"
        return answer
    wanted = request.full_path.rstrip("?") if request.method == "GET" else "/"
    return redirect(url_for("account.sign_in", next=None if wanted == "/" else wanted))


def _mistake(error: HTTPException) -> ResponseReturnValue:
    """Send a form back to its page, with what was wrong."""
    page = urlsplit(request.referrer or "")
    if request.method != "POST" or _is_for_a_program() or page.netloc != request.host:
        return _refuse(error)
    flash(formats.sentence(error.description or ""), "error")
    return redirect(page.geturl(), HTTPStatus.SEE_OTHER)
