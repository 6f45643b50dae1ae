"""One case: its picture, scores, results and history, and what can be done with it."""

from datetime import timedelta
from pathlib import Path

import cv2
import numpy as np
from flask import Blueprint, abort, flash, redirect, render_template, send_file, url_for
from flask.typing import ResponseReturnValue
from pydicom import dcmread
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from cxr_admin_ui.cases import case_list, pictures
from cxr_admin_ui.cases.case_list import CaseFilter
from cxr_admin_ui.cases.sent_reports import read_message, read_report
from cxr_admin_ui.site import found, site
from cxr_admin_ui.views.cases import spelled_out
from cxr_admin_ui.web.access import for_admins, for_reviewers, for_viewers, is_refresh, visitor
from cxr_admin_ui.web.formats import FILTERS
from cxr_admin_ui.web.inputs import Verdict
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
    query = select(Delivery).filter_by(case_id=case_id).options(joinedload(Delivery.result))
    return list(session.scalars(query.order_by(Delivery.id.desc())))


@blueprint.get("")
@for_viewers
def show(case_id: int) -> str:
    case, wanted = viewed(case_id, new_visit=not is_refresh()), CaseFilter.read()
    history = select(AuditEntry).filter_by(case_id=case_id).order_by(AuditEntry.id.desc())
    with site.db.read() as session:
        deliveries = deliveries_of(session, case_id)
        results = (each.result for each in deliveries)
        report = next((r.file for r in results if r.kind in _REPORTS and r.file), None)
        return render_template(
            "case.html",
            case=case,
            policy=session.get(Policy, case.policy_id or 0),
            job=session.scalar(select(Job).filter_by(case_id=case_id)),
            has_picture=bool(case.image) and case.status in _DECODED,
            maps=list(case_records.heat_maps(session, case_id)),
            labellable=case.status in reviews.LABELLABLE,
            reviews=reviews.reviews_of(session, case_id),
            deliveries=deliveries,
            report=report and read_report(site.store.spool.path(report)),
            timeline=list(session.scalars(history.limit(_LONGEST_TIMELINE))),
            near=case_list.neighbours(session, site.index, spelled_out(wanted), case_id),
            arguments=wanted.as_arguments(),
        )


@blueprint.get("/picture.png")
@for_viewers
def picture(case_id: int) -> ResponseReturnValue:
    case = viewed(case_id)
    if case.image is None or case.status not in _DECODED:
        abort(404)
    pixels = pictures.radiograph(site.store.spool.path(case.image))
    return ("", 204) if pixels is None else pictures.png(pixels)


@blueprint.get("/heat/<name>.png")
@for_viewers
def heat(case_id: int, name: str) -> ResponseReturnValue:
    viewed(case_id)
    with site.db.read() as session:
        maps = case_records.heat_maps(session, case_id)
    return pictures.png(pictures.overlay(maps[name])) if name in maps else abort(404)


@blueprint.get("/results/<int:result_id>")
@for_viewers
def result(case_id: int, result_id: int) -> str:
    case, sent = viewed(case_id), _result(case_id, result_id)
    is_report = sent.kind in _REPORTS
    report = read_report(site.store.spool.path(sent.file)) if sent.file and is_report else None
    message = sent.message and read_message(sent.message)
    return render_template("result.html", case=case, result=sent, report=report, message=message)


@blueprint.get("/results/<int:result_id>.png")
@for_viewers
def result_picture(case_id: int, result_id: int) -> ResponseReturnValue:
    viewed(case_id)
    sent = _result(case_id, result_id)
    if sent.kind != ResultKind.HEATMAP:
        abort(404)
    pixels = dcmread(_file_of(sent)).pixel_array
    return pictures.png(np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), np.uint8))


@blueprint.get("/results/<int:result_id>.dcm")
@for_reviewers
def result_file(case_id: int, result_id: int) -> ResponseReturnValue:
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
    verdict, wanted = Verdict.read(), CaseFilter.read_query()
    give_label(case_id, verdict)
    flash(f"Case {case_id}: {FILTERS['label_name'](verdict.true_class)}.")
    with site.db.read() as session:
        near = case_list.neighbours(session, site.index, spelled_out(wanted), case_id)
    if following := near.to_review if verdict.true_class else case_id:
        return redirect(url_for(".show", case_id=following, **wanted.as_arguments()))
    flash("Nothing in this list is left to review.")
    return redirect(url_for("cases.index", **wanted.as_arguments()))


def give_label(case_id: int, verdict: Verdict) -> None:
    with site.db.write() as session:
        found(session, Case, case_id)
        session.expunge_all()  # So that it is read again under its lock.
        reviews.review(session, visitor.actor, case_id, verdict.true_class, verdict.comment)


@blueprint.post("/<any(resend, reanalyse):what>")
@for_admins
def repeat(case_id: int, what: str) -> ResponseReturnValue:
    flash(queue_again(case_id, what))
    return redirect(url_for(".show", case_id=case_id, **CaseFilter.read_query().as_arguments()))


def queue_again(case_id: int, what: str) -> str:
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


def _result(case_id: int, result_id: int) -> Result:
    with site.db.read() as session:
        sent = found(session, Result, result_id)
    return sent if sent.case_id == case_id else abort(404)


def _file_of(sent: Result) -> Path:
    path = site.store.spool.path(sent.file or "")
    return path if path.is_file() else abort(404)
