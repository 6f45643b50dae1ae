"""Starting, watching and cancelling training and validation."""

from collections import defaultdict

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from cxr_admin_ui.monitoring import charts
from cxr_admin_ui.site import found, site
from cxr_admin_ui.web.access import for_admins, for_viewers, visitor
from cxr_admin_ui.web.inputs import submitted
from cxr_node.faults import SetupError
from cxr_node.store.admin_tables import ModelJob, ModelJobEvent
from cxr_node.store.tables import Label, ValidationRecord
from cxr_worker.jobs import model_jobs
from cxr_worker.jobs.model_jobs import TrainingRequest, ValidationRequest
from cxr_worker.versions.registry import obstacle_to_promotion

blueprint = Blueprint("jobs", __name__, url_prefix="/jobs")


@blueprint.post("/<any(training, validation):kind>")
@for_admins
def start(kind: str) -> ResponseReturnValue:
    """Queue a job, and show it."""
    return redirect(url_for(".show", job_id=submit(kind).id))


def submit(kind: str) -> ModelJob:
    """Queue the training or validation that the request describes."""
    form: type[TrainingRequest | ValidationRequest] = (
        TrainingRequest if kind == "training" else ValidationRequest
    )
    wanted = form.model_validate(submitted(form))
    with site.db.read() as session:
        if wanted.dataset is None and not session.scalar(select(Label.case_id).limit(1)):
            raise SetupError("the node has no labelled cases; review some, or import labels")
    job = model_jobs.submit(site.settings, site.store, visitor.actor, wanted)
    site.wake_jobs()
    return job


@blueprint.get("/<int:job_id>")
@for_viewers
def show(job_id: int) -> str:
    """A job's progress, outcome and log."""
    with site.db.read() as session:
        job, events = found(session, ModelJob, job_id), model_jobs.events(session, job_id)
        ahead = [each for each in model_jobs.unfinished(session) if each.id < job_id]
        made = job.model_version
        record = session.get(ValidationRecord, job.validation_id or 0)
        promotable = made is not None and obstacle_to_promotion(session, made) is None
    return render_template(
        "job.html",
        job=job,
        unfinished=job.state in model_jobs.UNFINISHED,
        ahead=ahead,
        promotable=promotable,
        rejected=record and record.baseline_version and not record.passed,
        log=[event for event in events if event.loss is None],
        curves=_curves(events),
    )


@blueprint.post("/<int:job_id>/cancel")
@for_admins
def cancel(job_id: int) -> ResponseReturnValue:
    """Stop a job, and show it."""
    stop(job_id)
    return redirect(url_for(".show", job_id=job_id))


def stop(job_id: int) -> ModelJob:
    """Ask a job to stop."""
    with site.db.write() as session:
        job = found(session, ModelJob, job_id)
        model_jobs.cancel(session, visitor.actor, job_id)
    site.wake_jobs()
    return job


def _curves(events: list[ModelJobEvent]) -> dict[str, charts.Chart]:
    stages: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for event in events:
        if event.loss is not None and event.done is not None:
            # A resumed run goes back to its checkpoint.
            earlier = [point for point in stages[event.text] if point[0] < event.done]
            stages[event.text] = [*earlier, (event.done, event.loss)]
    curves = {}
    for stage, points in stages.items():
        curves[stage] = chart = charts.Chart(max(loss for _, loss in points), "plain")
        chart.label_shares()
        chart.line(points, "main")
        chart.dot(*points[-1], "main", f"Loss {points[-1][1]:.3f}")
    return curves
