"""One case: its picture, scores, results and history, and what can be done with it."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np
from flask import Blueprint, abort, flash, redirect, render_template, send_file, url_for
from flask.typing import ResponseReturnValue
from pydicom import dcmread
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from cxr_admin_ui.cases import case_list, pictures, reviewing
from cxr_admin_ui.cases.case_list import CaseFilter, Listing
from cxr_admin_ui.cases.reviewing import ReviewForm, ReviewRequest
from cxr_admin_ui.cases.sent_reports import read_message, read_report
from cxr_admin_ui.site import found, site
from cxr_admin_ui.views.cases import PAGE, spelled_out
from cxr_admin_ui.web import formats
from cxr_admin_ui.web.access import for_admins, for_reviewers, for_viewers, is_refresh, visitor
from cxr_admin_ui.web.inputs import Id, Input
from cxr_models.arrays import Floats
from cxr_models.findings import Presence
from cxr_models.reading import Heat, Reading
from cxr_node.delivery import outbox
from cxr_node.faults import SetupError
from cxr_node.results.kinds import ResultKind
from cxr_node.status import Status
from cxr_node.store import audit, policies, reviews
from cxr_node.store.tables import AuditEntry, Case, Delivery, Job, Policy, Result, now
from cxr_worker.analysis import case_records

blueprint = Blueprint("case", __name__, url_prefix="/cases/<int:case_id>")

_ONE_VISIT = timedelta(minutes=10)
_LONGEST_TIMELINE = 100
# The decoder has come back from these. Any other image might take the web server down with it.
_DECODED = (Status.ANALYSED, Status.DECLINED)
_REPORTS = (ResultKind.SR, ResultKind.TEXT_SR)
_ROWS_ABOVE = 5


class Arrival(Input):
    came_from: Id | None = None  #: the case just labelled, which may have left the list


def viewed(case_id: int, *, new_visit: bool = False) -> Case:
    """Return a case once the trail shows the visit. Its pictures and updates add no entry."""
    lately = select(AuditEntry.actor, AuditEntry.action, AuditEntry.at).filter_by(case_id=case_id)
    with site.db.read() as session:
        case = found(session, Case, case_id)
        recorded = not new_visit and any(
            (actor, action) == (visitor.actor, "case viewed") and now() - at < _ONE_VISIT
            for actor, action, at in session.execute(
                lately.order_by(AuditEntry.id.desc()).limit(50)
            )
        )
    if not recorded:
        with site.db.write() as session:
            audit.record(session, visitor.actor, "case viewed", case_id)
    return case


def deliveries_of(session: Session, case_id: int) -> list[Delivery]:
    """A case's deliveries with their results, newest first."""
    query = select(Delivery).filter_by(case_id=case_id).options(joinedload(Delivery.result))
    return list(session.scalars(query.order_by(Delivery.id.desc())))


def reading_of(session: Session, case: Case) -> Reading | None:
    """A case as it was read. None if it was not, or if its version can no longer be opened."""
    with suppress(SetupError):
        findings = site.registry.findings(case.model_version or "")
        return case_records.reading_of(session, case, findings)
    return None


@blueprint.get("")
@for_viewers
def show(case_id: int) -> str:
    """The page of a case, within the list that it was opened from."""
    case, wanted = viewed(case_id, new_visit=not is_refresh()), _list_in_address()
    findings = site.known_findings()
    history = select(AuditEntry).filter_by(case_id=case_id).order_by(AuditEntry.id.desc())
    with site.db.read() as session:
        deliveries = deliveries_of(session, case_id)
        results = (each.result for each in deliveries)
        report = next((r.file for r in results if r.kind in _REPORTS and r.file), None)
        reading, labels = reading_of(session, case), reviews.labels_of(session, case_id)
        reading = reading and replace(reading, heat=case_records.heat_of(session, case_id))
        has_picture = bool(case.image) and case.status in _DECODED
        looked_for = reading.assessments if reading else policies.current(session).thresholds
        return render_template(
            "case.html",
            case=case,
            reading=reading,
            findings=findings,
            titles={f.key: f.title for f in (*findings, *(reading.findings if reading else ()))},
            labels=labels,
            asked={*looked_for, *labels},
            policy=session.get(Policy, case.policy_id or 0),
            job=session.scalar(select(Job).filter_by(case_id=case_id)),
            has_picture=has_picture,
            maps=list(_maps(reading.heat)) if reading and has_picture else [],
            labellable=case.status in reviews.LABELLABLE,
            reviews=reviews.reviews_of(session, case_id),
            deliveries=deliveries,
            report=report and read_report(site.store.spool.path(report)),
            timeline=list(session.scalars(history.limit(_LONGEST_TIMELINE))),
            near=case_list.neighbours(session, spelled_out(wanted), case_id),
            came_from=Arrival.read().came_from,
            list_from=_place_in_list(session, spelled_out(wanted), case),
            arguments=wanted.as_arguments(),
        )


@blueprint.get("/picture.png")
@for_viewers
def picture(case_id: int) -> ResponseReturnValue:
    """The picture that the networks were given."""
    case = viewed(case_id)
    if case.image is None or case.status not in _DECODED:
        abort(404)
    pixels = pictures.radiograph(site.store.spool.path(case.image))
    return ("", 204) if pixels is None else pictures.png(pixels)


@blueprint.get("/heat/<name>.png")
@for_viewers
def heat(case_id: int, name: str) -> ResponseReturnValue:
    """The heat of the ensemble, or of one network."""
    viewed(case_id)
    with site.db.read() as session:
        maps = _maps(case_records.heat_of(session, case_id))
    return pictures.png(pictures.overlay(maps[name])) if name in maps else abort(404)


@blueprint.get("/results/<int:result_id>")
@for_viewers
def result(case_id: int, result_id: int) -> str:
    """A report, heatmap or message as it was sent."""
    case, sent = viewed(case_id), _result(case_id, result_id)
    is_report = sent.kind in _REPORTS
    report = read_report(site.store.spool.path(sent.file)) if sent.file and is_report else None
    message = sent.message and read_message(sent.message)
    return render_template("result.html", case=case, result=sent, report=report, message=message)


@blueprint.get("/results/<int:result_id>.png")
@for_viewers
def result_picture(case_id: int, result_id: int) -> ResponseReturnValue:
    """The pixels of a heatmap that was sent."""
    viewed(case_id)
    sent = _result(case_id, result_id)
    if sent.kind != ResultKind.HEATMAP:
        abort(404)
    pixels = dcmread(_file_of(sent)).pixel_array
    return pictures.png(np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), np.uint8))


@blueprint.get("/results/<int:result_id>.dcm")
@for_reviewers
def result_file(case_id: int, result_id: int) -> ResponseReturnValue:
    """Download a result's DICOM file."""
    sent = _result(case_id, result_id)
    path, name = _file_of(sent), f"case-{case_id}-{sent.kind}.dcm"
    with site.db.write() as session:
        audit.record(session, visitor.actor, "result exported", case_id, uid=sent.sop_instance_uid)
    response = send_file(path, "application/dicom", as_attachment=True, download_name=name)
    response.headers["Cache-Control"] = "no-store"
    return response


@blueprint.post("/review")
@for_reviewers
def review(case_id: int) -> ResponseReturnValue:
    """Save a review, and go on to the next case of the list that has none."""
    wanted = _list_in_address()
    labels, arguments = give_labels(case_id, ReviewForm.read()), wanted.as_arguments()
    if not labels:
        flash(f"Case {case_id} has no label.")
        return redirect(url_for(".show", case_id=case_id, **arguments))
    titles = {each.key: each.title for each in site.known_findings()}
    flash(f"Case {case_id}. {formats.labels(labels, titles)}")
    with site.db.read() as session:
        following = case_list.neighbours(session, spelled_out(wanted), case_id).to_review
    if following:
        return redirect(url_for(".show", case_id=following, came_from=case_id, **arguments))
    flash("Nothing in this list is left to review.")
    return redirect(url_for("cases.index", **arguments))


def give_labels(case_id: int, request: ReviewRequest) -> dict[str, Presence]:
    """Record a review, and return the labels that the case then has."""
    findings = site.known_findings()
    with site.db.write() as session:
        case = session.get(Case, case_id, with_for_update=True) or abort(404)
        reviewing.record(session, visitor.actor, case, request, reading_of(session, case), findings)
        return reviewing.presences(session, case_id)


@blueprint.post("/<any(resend, reanalyse):what>")
@for_admins
def repeat(case_id: int, what: str) -> ResponseReturnValue:
    """Send a case's results again, or analyse it again."""
    flash(queue_again(case_id, what))
    return redirect(url_for(".show", case_id=case_id, **_list_in_address().as_arguments()))


def queue_again(case_id: int, what: str) -> str:
    """Queue a resend or a re-analysis, and say what will happen."""
    with site.db.write() as session:
        found(session, Case, case_id)
        if what == "reanalyse":
            if not case_records.reanalyse(session, case_id, visitor.actor):
                raise SetupError("it is queued already, or its image is no longer kept")
            return "Queued for analysis, with the version and thresholds now in force."
        if policies.current(session).silent:
            raise SetupError("silent mode is on, so nothing is sent")
        configured = [each.name for each in site.settings.recipients]
        if not outbox.resend(session, case_id, visitor.actor, configured):
            raise SetupError(
                "nothing is left to send again: its files are gone, or it had only messages"
            )
        return "Its latest results are being sent again. A message that arrived is not repeated."


def _list_in_address() -> CaseFilter:
    return CaseFilter.read_query().model_copy(update={"after": None})


def _place_in_list(session: Session, wanted: CaseFilter, case: Case) -> int | None:
    """Where the list must start to show this case: nowhere special if it is on the first page."""
    listing = Listing(session, wanted)
    above = session.scalars(listing.first(PAGE, listing.key_of(case), backwards=True)).all()
    return listing.key_of(above[_ROWS_ABOVE]) if len(above) == PAGE else None


def _maps(heat: Heat | None) -> dict[str, Floats]:
    if heat is None:
        return {}
    own = heat.by_network if len(heat.by_network) > 1 else {}  # One alone is the ensemble.
    return {case_records.ENSEMBLE: heat.ensemble, **own}


def _result(case_id: int, result_id: int) -> Result:
    with site.db.read() as session:
        sent = found(session, Result, result_id)
    return sent if sent.case_id == case_id else abort(404)


def _file_of(sent: Result) -> Path:
    path = site.store.spool.path(sent.file or "")
    return path if path.is_file() else abort(404)
