"""Model versions, their validation reports, promotion and rollback."""

from collections import Counter
from contextlib import suppress

from flask import Blueprint, abort, flash, redirect, render_template, send_file, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import func, select

from cxr_admin_ui.cases.case_list import CaseFilter, Listing
from cxr_admin_ui.monitoring import figures
from cxr_admin_ui.site import found, site
from cxr_admin_ui.thresholds.policy_changes import findings_under
from cxr_admin_ui.versions import listing, validated
from cxr_admin_ui.web.access import for_admins, for_reviewers, for_viewers, visitor
from cxr_admin_ui.web.inputs import Reasoned, Words
from cxr_models.training.options import MODEL_NAMES
from cxr_node.faults import SetupError
from cxr_node.store import audit
from cxr_node.store.tables import Label, ValidationRecord
from cxr_worker.jobs import model_jobs
from cxr_worker.monitoring import health
from cxr_worker.versions.registry import rollback_target

blueprint = Blueprint("models", __name__, url_prefix="/models")

# The report is one file, with its styles and pictures inside it and no script.
_REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)


class Rollback(Reasoned):
    withdraws: Words  #: the active version, so that a repeated request goes no further back


@blueprint.app_template_global()
def offered_version() -> str | None:
    """The version that came with this release, while the site has yet to take it."""
    with site.db.read() as session:
        return listing.offered_version(session)


@blueprint.get("")
@for_viewers
def index() -> str:
    """Each version with its findings and figures, and the jobs."""
    settings, findings = site.settings, site.known_findings()
    kinds = Label.finding, Label.presence
    with site.db.read() as session:
        listed, in_service = listing.versions(session), figures.by_version(session)
        trainers = health.living(session, health.Role.TRAINER)
        rollback, rollback_findings = rollback_target(session), None
        with suppress(SetupError):  # The rollback itself then says what is wrong.
            rollback_findings = rollback and findings_under(site.registry, rollback)
        counts = session.execute(select(*kinds, func.count()).group_by(*kinds))
        networks = listed[0].manifest.networks if listed and listed[0].manifest else ()
        return render_template(
            "models.html",
            versions=listed,
            validated={v.id: validated.latest(session, settings.data_dir, v.id) for v in listed},
            agreements={each.id: in_service[each.id].agreement for each in listed},
            findings=findings,
            label_counts=Counter({(key, presence): count for key, presence, count in counts}),
            labelled=Listing(session, CaseFilter(reviewed="yes")).count(session),
            rollback=rollback,
            rollback_findings=rollback_findings,
            trainable=[name for name in networks if name in MODEL_NAMES],
            jobs=model_jobs.latest(session, 15),
            datasets=model_jobs.dataset_names(settings),
            cannot_train=model_jobs.obstacle_to_training(settings, session),
            no_trainer=not (settings.web.run_jobs or trainers),
        )


@blueprint.get("/reports/<int:validation_id>.<any(html, json):form>")
@for_reviewers
def report(validation_id: int, form: str) -> ResponseReturnValue:
    """A validation's report, as a page or as JSON."""
    with site.db.write() as session:
        folder = site.settings.data_dir / found(session, ValidationRecord, validation_id).folder
        if not (file := folder / f"report.{form}").is_file():
            abort(404, "The report's file is no longer in data_dir.")
        audit.record(session, visitor.actor, "report viewed", validation=validation_id)
    response = send_file(file)
    response.headers.update(
        {"Content-Security-Policy": _REPORT_POLICY, "Cache-Control": "no-store"}
    )
    return response


@blueprint.post("/<version_id>/promote")
@for_admins
def promote(version_id: str) -> ResponseReturnValue:
    """Make a validated version active."""
    site.registry.promote(version_id, visitor.actor, Reasoned.read().reason)
    flash(f"Version {version_id} is active, from the next image on.")
    return redirect(url_for(".index"))


@blueprint.post("/rollback")
@for_admins
def roll_back() -> ResponseReturnValue:
    """Go back to the version before."""
    flash(f"Version {withdraw(Rollback.read())} is active again.")
    return redirect(url_for(".index"))


def withdraw(wanted: Rollback) -> str:
    """Roll back, and return the id of the version that is then active."""
    return site.registry.roll_back(visitor.actor, wanted.reason, wanted.withdraws)
