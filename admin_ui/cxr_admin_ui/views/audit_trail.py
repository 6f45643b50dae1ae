"""Searching, exporting and verifying the audit trail."""

from flask import Blueprint, render_template, request
from flask import session as cookie
from flask.typing import ResponseReturnValue

from cxr_admin_ui.site import site
from cxr_admin_ui.web import exports
from cxr_admin_ui.web.access import for_admins, visitor
from cxr_admin_ui.web.inputs import Day, Id, Input, Words
from cxr_node.store import audit, audit_chain, audit_search
from cxr_node.store.audit_chain import Anchor, BrokenChain
from cxr_node.store.audit_search import AuditQuery
from cxr_node.store.tables import AuditEntry

blueprint = Blueprint("audit", __name__)

_PAGE = 100


class AuditFilter(Input):
    actor: Words | None = None
    action: Words | None = None
    case: Id | None = None
    without_cases: bool = False
    since: Day | None = None
    until: Day | None = None
    text: Words | None = None
    before: Id | None = None

    @property
    def query(self) -> AuditQuery:
        """The filter without its place in the list."""
        return AuditQuery(**self.model_dump(exclude={"before"}))


@blueprint.get("/audit")
@for_admins
def index() -> str:
    """One page of the entries that match a filter."""
    wanted = AuditFilter.read()
    with site.db.read() as session:
        page = audit_search.search(session, wanted.query, wanted.before, _PAGE)
        return render_template(
            "audit.html",
            wanted=wanted,
            arguments=wanted.model_copy(update={"before": None}).as_arguments(),
            page=page,
            paused_at=len(page.entries) < _PAGE and session.get(AuditEntry, page.before or 0),
            length=audit.length(session),
            actors=audit_search.distinct(session, AuditEntry.actor),
            actions=audit_search.distinct(session, AuditEntry.action),
        )


@blueprint.get("/audit.csv")
@for_admins
def export() -> ResponseReturnValue:
    """Every entry that matches a filter, as a CSV file."""
    wanted = AuditFilter.read()
    described = wanted.as_arguments(**({"text": True} if wanted.text else {}))
    with site.db.write() as session:
        audit.record(session, visitor.actor, "audit exported", filter=described)
    rows = audit_search.rows(site.db, wanted.query)
    return exports.download("audit", audit_search.COLUMNS, rows)


@blueprint.post("/audit/verify")
@for_admins
def verify() -> ResponseReturnValue:
    """A stretch at a time, so that no request is long. The signed cookie holds how far it got."""
    under_way = cookie.pop("verified", None) if "resume" in request.form else None
    try:
        reached, end = (
            (Anchor(*each) for each in under_way)
            if under_way
            else (Anchor(), audit_chain.head(site.db))
        )
        reached = audit_chain.verify_stretch(site.db, reached, end)
        if reached != end:
            cookie["verified"] = [(each.length, each.hash) for each in (reached, end)]
            return {"state": "checking", "text": f"Checked {reached.length:,} of {end.length:,}"}
        state, text = "intact", f"All {end.length:,} entries are intact. Anchor: {end}"
    except BrokenChain as fault:
        state, text = "broken", f"The trail has been tampered with: {fault}."
    with site.db.write() as session:
        audit.record(session, visitor.actor, "audit verified", result=state)
    return {"state": state, "text": text}
