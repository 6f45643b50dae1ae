"""The list of cases, its export, and the import of labels."""

import secrets
from collections.abc import Iterator

import numpy as np
from flask import Blueprint, redirect, render_template, request, url_for
from flask import session as cookie
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from cxr_admin_ui.cases import case_list
from cxr_admin_ui.cases.case_list import CaseFilter, Listing
from cxr_admin_ui.site import site
from cxr_admin_ui.web import exports
from cxr_admin_ui.web.access import for_reviewers, for_viewers, visitor
from cxr_models.label_files import LabelError, read_labels
from cxr_node.faults import SetupError
from cxr_node.store import audit, reviews
from cxr_node.store.database import Database
from cxr_node.store.tables import Case

blueprint = Blueprint("cases", __name__)

PAGE = 50
FIELDS = (
    *("id", "received_at", "caller", "device", "patient_name", "patient_id", "issuer"),
    *("accession", "study_uid", "sop_instance_uid", "study_date", "view", "sex", "age_years"),
    *("status", "reason", "flagged", "finding", "pneumonia_score", "covid19_score"),
    *("models_disagree", "model_version", "label", "backfilled"),
)
_SEARCHES_KEPT = 6


def spelled_out(wanted: CaseFilter) -> CaseFilter:
    """An address holds only a stand-in for a search, as addresses end up in histories and logs."""
    terms = dict(cookie.get("searches", []))
    return wanted.model_copy(update={"search": terms.get(wanted.search, wanted.search)})


@blueprint.get("/cases")
@for_viewers
def index() -> str:
    wanted = CaseFilter.read()
    spelled, problem, facts = spelled_out(wanted), None, site.index.facts()
    with site.db.read() as session:
        try:
            matches = case_list.listing(session, site.index, spelled)
        except SetupError as error:
            matches, problem = Listing(facts, np.zeros(1, np.bool_), True), str(error)
        rest = matches.below(wanted.after)
        keys = rest.first(PAGE)
        cases = case_list.cases_of(session, keys)
        failing = case_list.failing_among(session, cases)
        left = len(rest)
    return render_template(
        "cases.html",
        cases=cases,
        failing=failing,
        wanted=spelled,
        problem=problem,
        arguments=wanted.model_copy(update={"after": None}).as_arguments(),
        total=len(matches),
        skipped=len(matches) - left,
        after=keys[-1] if left > PAGE else None,
        outcomes=case_list.OUTCOMES,
        choices={
            n: site.index.names_in(getattr(facts, n)) for n in ("sender", "device", "version")
        },
    )


@blueprint.post("/cases")
@for_viewers
def search() -> ResponseReturnValue:
    wanted = CaseFilter.read()
    if wanted.search:
        stand_in, earlier = secrets.token_hex(8), cookie.get("searches", [])
        cookie["searches"] = [(stand_in, wanted.search), *earlier][:_SEARCHES_KEPT]
        wanted = wanted.model_copy(update={"search": stand_in})
    return redirect(url_for(".index", **wanted.as_arguments()))


@blueprint.get("/cases.csv")
@for_reviewers
def export() -> ResponseReturnValue:
    wanted = spelled_out(CaseFilter.read())
    with site.db.read() as session:
        matches = case_list.listing(session, site.index, wanted)
    # Not the search itself: it names a patient, and the trail can never be erased.
    described = wanted.as_arguments(**({"search": True} if wanted.search else {}))
    with site.db.write() as session:
        audit.record(session, visitor.actor, "cases exported", rows=len(matches), filter=described)
    return exports.download("cases", FIELDS, _rows(site.db, matches))


def _rows(db: Database, matches: Listing) -> Iterator[tuple[object, ...]]:
    columns = select(*(getattr(Case, name) for name in FIELDS))
    for keys in matches.batches(1000):
        ids = list(map(case_list.case_id, keys))
        with db.read() as session:
            by_id = {row.id: row for row in session.execute(columns.where(Case.id.in_(ids)))}
        yield from (tuple(by_id[each]) for each in ids)


@blueprint.route("/labels", methods=["GET", "POST"])
@for_reviewers
def import_labels() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("labels.html")
    try:
        report = imported(request.files["file"].read(), replace="replace" in request.form)
    except SetupError as error:  # On the page, since it may quote the file.
        return render_template("labels.html", problem=str(error)), 400
    return render_template("labels.html", report=report)


def imported(content: bytes, *, replace: bool) -> reviews.Import:
    try:
        labels = read_labels(content)
    except LabelError as error:
        raise SetupError(str(error)) from error
    return reviews.import_labels(site.db, visitor.actor, labels, replace=replace)
