"""The JSON API, which docs/api.md describes. It does its work through the pages' own functions."""

from dataclasses import asdict
from http import HTTPStatus
from typing import Annotated, Any

from flask import Blueprint, Response, request
from pydantic import Field
from pydantic_core import to_json

from cxr_admin_ui.cases import case_json, case_list
from cxr_admin_ui.cases.case_list import CaseFilter
from cxr_admin_ui.cases.reviewing import ReviewRequest
from cxr_admin_ui.monitoring import figures
from cxr_admin_ui.monitoring.node_status import node_status
from cxr_admin_ui.site import found, site
from cxr_admin_ui.thresholds import policy_changes
from cxr_admin_ui.thresholds.policy_changes import PolicyChange, Proposal, thresholds_of
from cxr_admin_ui.thresholds.preview import preview
from cxr_admin_ui.versions import listing
from cxr_admin_ui.views import case, jobs, labels, models
from cxr_admin_ui.views.audit_trail import AuditFilter
from cxr_admin_ui.views.overview import policy_in_force
from cxr_admin_ui.web import documented
from cxr_admin_ui.web.access import for_admins, for_reviewers, for_viewers, visitor
from cxr_admin_ui.web.inputs import Input, Reasoned
from cxr_node.store import audit, audit_search, reviews
from cxr_node.store.admin_tables import ModelJob
from cxr_node.store.tables import Policy, Table
from cxr_worker.jobs import model_jobs

blueprint = Blueprint("api", __name__, url_prefix="/api")

_AUDIT_PAGE = 1000


class CasePage(CaseFilter):
    limit: Annotated[int, Field(ge=1, le=500)] = 100


class ImportOptions(Input):
    replace: bool = False


def _json(value: object, status: int = HTTPStatus.OK) -> Response:
    return Response(to_json(value, fallback=_fields), status, mimetype="application/json")


def _fields(row: Table, *names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names or row.__table__.columns.keys()}


def _policy(policy: Policy) -> Response:
    return _json(_fields(policy) | documented.threshold_fields(policy.thresholds))


@blueprint.get("/status")
@for_viewers
def status() -> Response:
    """The node's parts, its alerts and today's counts."""
    with site.db.read() as session:
        today = figures.tally(session, 1)
    return _json(asdict(node_status()) | {"today": today})


@blueprint.get("/cases")
@for_viewers
def list_cases() -> Response:
    """One page of the cases that match a filter."""
    wanted = CasePage.read()
    with site.db.read() as session:
        page = case_list.page(session, wanted, wanted.limit)
        listed = case_json.described(session, page.cases)
    if listed:  # Page by page, this is an export.
        with site.db.write(durable=False) as session:
            audit.record(session, visitor.actor, "cases listed", rows=len(listed))
    return _json({"total": page.total, "cases": listed, "after": page.after})


@blueprint.get("/cases/<int:case_id>")
@for_viewers
def get_case(case_id: int) -> Response:
    """A case with its deliveries and reviews."""
    row = case.viewed(case_id, new_visit=True)
    with site.db.read() as session:
        shown = case_json.described(session, [row])[0] | case_json.by_network(row)
        deliveries = [
            _fields(each, "destination", "state", "delivered_at", "error")
            | _fields(each.result, "kind", "sop_instance_uid")
            for each in case.deliveries_of(session, case_id)
        ]
        given = [
            _fields(each) | {"label": documented.label_of(each.labels)}
            for each in reviews.reviews_of(session, case_id)
        ]
    return _json(shown | {"deliveries": deliveries, "reviews": given})


@blueprint.post("/cases/<int:case_id>/review")
@for_reviewers
def review(case_id: int) -> Response:
    """Label a case."""
    held = case.give_labels(case_id, ReviewRequest.read())
    return _json({"id": case_id, "label": documented.label_of(held), "labels": held})


@blueprint.post("/cases/<int:case_id>/<any(resend, reanalyse):what>")
@for_admins
def repeat(case_id: int, what: str) -> Response:
    """Send a case's results again, or analyse it again."""
    return _json({"message": case.queue_again(case_id, what)}, HTTPStatus.ACCEPTED)


@blueprint.post("/labels")
@for_reviewers
def import_labels() -> Response:
    """Label cases from a CSV file in the body."""
    replace = ImportOptions.read_query().replace
    return _json(labels.import_file(request.get_data(), replace=replace))


@blueprint.get("/policy")
@for_viewers
def get_policy() -> Response:
    """The policy in force."""
    return _policy(policy_in_force())


@blueprint.get("/policy/preview")
@for_viewers
def preview_policy() -> Response:
    """What other thresholds would have made of recent cases."""
    policy = policy_in_force()
    current = policy_changes.findings_under(site.registry, policy)
    proposed = policy_changes.edited(current, Proposal.read().edits(policy.thresholds))
    with site.db.read() as session:
        answer = asdict(preview(session, policy.model_version, current, thresholds_of(proposed)))
    for side in ("current", "proposed"):
        answer[side] |= documented.effect_fields(answer[side]["findings"])
    curves = answer["roc"]
    return _json(
        answer | {"roc": curves.get(documented.MAIN_FINDING, []), "roc_by_finding": curves}
    )


@blueprint.post("/policy")
@for_admins
def change_policy() -> Response:
    """Put new thresholds or silent mode in force."""
    wanted = PolicyChange.read()
    with site.db.write() as session:
        policy = policy_changes.apply(session, site.registry, visitor.actor, wanted)
    return _policy(policy)


@blueprint.get("/models")
@for_viewers
def list_models() -> Response:
    """The model versions and the data sets."""
    with site.db.read() as session:
        described = list(map(_version, listing.versions(session)))
    return _json({"versions": described, "datasets": model_jobs.dataset_names(site.settings)})


def _version(version: listing.Version) -> dict[str, object]:
    if (manifest := version.manifest) is None:
        return vars(version)
    public = manifest.model_dump(include={"metrics", "training", "parent"})
    public |= documented.manifest_fields(thresholds_of(manifest.findings))
    return vars(version) | {"manifest": public, "networks": list(manifest.networks)}


@blueprint.post("/models/<version_id>/promote")
@for_admins
def promote(version_id: str) -> Response:
    """Make a validated version active."""
    site.registry.promote(version_id, visitor.actor, Reasoned.read().reason)
    return _policy(policy_in_force())


@blueprint.post("/models/rollback")
@for_admins
def roll_back() -> Response:
    """Go back to the version before."""
    models.withdraw(models.Rollback.read())
    return _policy(policy_in_force())


@blueprint.post("/jobs/<any(training, validation):kind>")
@for_admins
def start_job(kind: str) -> Response:
    """Queue a training or a validation."""
    return _json(jobs.submit(kind), HTTPStatus.ACCEPTED)


@blueprint.get("/jobs/<int:job_id>")
@for_viewers
def get_job(job_id: int) -> Response:
    """A job with its log."""
    with site.db.read() as session:
        job = _fields(found(session, ModelJob, job_id))
        return _json(job | {"events": model_jobs.events(session, job_id)})


@blueprint.post("/jobs/<int:job_id>/cancel")
@for_admins
def cancel_job(job_id: int) -> Response:
    """Stop a job."""
    return _json(jobs.stop(job_id))


@blueprint.get("/audit")
@for_admins
def search_audit() -> Response:
    """One page of the audit entries that match a filter."""
    wanted = AuditFilter.read()
    with site.db.read() as session:
        return _json(audit_search.search(session, wanted.query, wanted.before, _AUDIT_PAGE))
