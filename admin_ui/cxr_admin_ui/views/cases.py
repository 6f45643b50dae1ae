"""The list of cases and its export."""

import re
import secrets
from contextlib import suppress

from flask import Blueprint, redirect, render_template, url_for
from flask import session as cookie
from flask.typing import ResponseReturnValue
from sqlalchemy.orm import Session

from cxr_admin_ui.cases import case_list, case_rows
from cxr_admin_ui.cases.case_list import CaseFilter, Listing, Page
from cxr_admin_ui.site import site
from cxr_admin_ui.web import exports
from cxr_admin_ui.web.access import for_reviewers, for_viewers, visitor
from cxr_models.findings import Finding
from cxr_node.faults import SetupError
from cxr_node.store import audit
from cxr_node.store.case_counts import CaseCount
from cxr_node.store.tables import Case

blueprint = Blueprint("cases", __name__)

PAGE = 50
_SEARCHES_KEPT = 6
_STAND_IN = re.compile("kept-[0-9a-f]{16}")
_CHOICES = {
    "sender": CaseCount.caller,
    "device": CaseCount.device,
    "version": CaseCount.model_version,
}


def spelled_out(wanted: CaseFilter) -> CaseFilter:
    """An address holds only a stand-in for a search, as addresses end up in histories and logs."""
    terms = dict(cookie.get("searches", []))
    return wanted.model_copy(update={"search": terms.get(wanted.search, wanted.search)})


def table_of(session: Session, cases: list[Case]) -> dict[str, object]:
    """What templates/case_table.html needs."""
    findings: dict[str | None, tuple[Finding, ...]] = {}
    for version in {case.model_version for case in cases if case.model_version}:
        with suppress(SetupError):  # A version whose files are lost must not take the list along.
            findings[version] = site.registry.findings(version)
    details = case_rows.by_finding(session, [case.id for case in cases])
    return {
        "cases": cases,
        "failing": case_list.failing_among(session, cases),
        "ranked": {c.id: details[c.id].ranked(findings.get(c.model_version, ())) for c in cases},
        "labels": {case.id: details[case.id].labels for case in cases},
        "titles": {each.key: each.title for each in site.known_findings()},
        "agrees": case_list.agrees,
    }


@blueprint.get("/cases")
@for_viewers
def index() -> str:
    """One page of the cases that match a filter."""
    wanted = CaseFilter.read()
    spelled, page, problem = spelled_out(wanted), Page([]), None
    forgotten = _STAND_IN.fullmatch(spelled.search or "")
    with site.db.read() as session:
        try:
            page = case_list.page(session, spelled, PAGE)
        except SetupError as error:
            problem = str(error)
        return render_template(
            "cases.html",
            page=page,
            wanted=spelled,
            forgotten=forgotten,
            problem=problem,
            arguments=wanted.model_copy(update={"after": None}).as_arguments(),
            outcomes=case_list.OUTCOMES,
            choices={name: case_list.choices(session, each) for name, each in _CHOICES.items()},
            **table_of(session, page.cases),
        )


@blueprint.post("/cases")
@for_viewers
def search() -> ResponseReturnValue:
    """Apply the form, keeping what was typed out of the address."""
    wanted = CaseFilter.read()
    if wanted.search:
        stand_in, earlier = f"kept-{secrets.token_hex(8)}", cookie.get("searches", [])
        cookie["searches"] = [(stand_in, wanted.search), *earlier][:_SEARCHES_KEPT]
        wanted = wanted.model_copy(update={"search": stand_in})
    return redirect(url_for(".index", **wanted.as_arguments()))


@blueprint.get("/cases.csv")
@for_reviewers
def export() -> ResponseReturnValue:
    """Every case that matches a filter."""
    wanted = spelled_out(CaseFilter.read())
    with site.db.read() as session:
        listing = Listing(session, wanted)
        count = listing.count(session)
    # Not the search itself: it names a patient, and the trail can never be erased.
    described = wanted.as_arguments(**({"search": True} if wanted.search else {}))
    with site.db.write() as session:
        audit.record(session, visitor.actor, "cases exported", rows=count, filter=described)
    keys = [each.key for each in site.known_findings()]
    return exports.download("cases", case_rows.header(keys), case_rows.rows(site.db, listing, keys))
