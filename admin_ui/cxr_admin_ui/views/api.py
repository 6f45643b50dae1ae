"""The JSON API, which docs/api.md describes. It does its work through the pages' own functions."""

from dataclasses import asdict
from http import HTTPStatus
from typing import Annotated, Any

from flask import Blueprint, Response, request
from pydantic import Field
from pydantic_core import to_json

from cxr_admin_ui.cases import case_list
from cxr_admin_ui.cases.case_list import CaseFilter
from cxr_admin_ui.monitoring import figures
from cxr_admin_ui.monitoring.node_status import node_status
from cxr_admin_ui.site import found, site
from cxr_admin_ui.thresholds import policy_changes
from cxr_admin_ui.thresholds.policy_changes import PolicyChange
from cxr_admin_ui.thresholds.preview import preview
from cxr_admin_ui.views import case, cases, jobs, models
from cxr_admin_ui.views.audit_trail import AuditFilter
from cxr_admin_ui.views.overview import policy_in_force
from cxr_admin_ui.web.access import for_admins, for_reviewers, for_viewers, visitor
from cxr_admin_ui.web.inputs import Input, Reasoned, Share, Verdict
from cxr_node.store import audit, audit_search, reviews
from cxr_node.store.admin_tables import ModelJob
from cxr_node.store.tables import Table
from cxr_worker.jobs import model_jobs
from cxr_worker.versions.registry import thresholds_of

blueprint = Blueprint("api", __name__, url_prefix="/api")

_AUDIT_PAGE = 1000


class CasePage(CaseFilter):
    limit: Annotated[int, Field(ge=1, le=500)] = 100


class Proposal(Input):
    flag_threshold: Share | None = None
    covid19_threshold: Share | None = None


class ImportOptions(Input):
    replace: bool = False


def _json(value: object, status: int = HTTPStatus.OK) -> Response:
    return Response(to_json(value, fallback=_fields), status, mimetype="application/json")


def _fields(row: Table, *names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names or row.__table__.columns.keys()}


@blueprint.get("/status")
@for_viewers
def status() -> Response:
    """The node's parts, its alerts and today's counts."""
    today = figures.tally(figures.last_days(site.index.facts(), 1))
    return _json(asdict(node_status()) | {"today": today})


@blueprint.get("/cases")
@for_viewers
def list_cases() -> Response:
    """One page of the cases that match a filter."""
    wanted = CasePage.read()
    with site.db.read() as session:
        matches = case_list.listing(session, site.index, wanted)
        rest = matches.below(wanted.after)
        keys = rest.first(wanted.limit)
        listed = case_list.cases_of(session, keys)
    if listed:  # Page by page, this is an export.
        with site.db.write(durable=False) as session:
            audit.record(session, visitor.actor, "cases listed", rows=len(listed))
    return _json(
        {
            "total": len(matches),
            "cases": [_fields(each, *cases.FIELDS) for each in listed],
            "after": keys[-1] if len(rest) > len(keys) else None,
        }
    )


@blueprint.get("/cases/<int:case_id>")
@for_viewers
def get_case(case_id: int) -> Response:
    """A case with its deliveries and reviews."""
    shown = _fields(case.viewed(case_id, new_visit=True), *cases.FIELDS, "model_scores")
    with site.db.read() as session:
        deliveries = [
            _fields(each, "destination", "state", "delivered_at", "error")
            | _fields(each.result, "kind", "sop_instance_uid")
            for each in case.deliveries_of(session, case_id)
        ]
        given = reviews.reviews_of(session, case_id)
    return _json(shown | {"deliveries": deliveries, "reviews": given})


@blueprint.post("/cases/<int:case_id>/review")
@for_reviewers
def review(case_id: int) -> Response:
    """Label a case."""
    case.give_label(case_id, verdict := Verdict.read())
    return _json({"id": case_id, "label": verdict.true_class})


@blueprint.post("/cases/<int:case_id>/<any(resend, reanalyse):what>")
@for_admins
def repeat(case_id: int, what: str) -> Response:
    """Send a case's results again, or analyse it again."""
    return _json({"message": case.queue_again(case_id, what)}, HTTPStatus.ACCEPTED)


@blueprint.post("/labels")
@for_reviewers
def import_labels() -> Response:
    """Label cases from a CSV file in the body."""
    return _json(cases.imported(request.get_data(), replace=ImportOptions.read_query().replace))


@blueprint.get("/policy")
@for_viewers
def get_policy() -> Response:
    """The policy in force."""
    return _json(policy_in_force())


@blueprint.get("/policy/preview")
@for_viewers
def preview_policy() -> Response:
    """What other thresholds would have made of recent cases."""
    policy, wanted = policy_in_force(), Proposal.read().model_dump(exclude_none=True)
    current = thresholds_of(policy)
    changes = {name.removesuffix("_threshold"): value for name, value in wanted.items()}
    proposed = current.model_copy(update=changes)
    return _json(preview(site.index, policy.model_version, current, proposed))


@blueprint.post("/policy")
@for_admins
def change_policy() -> Response:
    """Put new thresholds or silent mode in force."""
    wanted = PolicyChange.read()
    with site.db.write() as session:
        policy = policy_changes.apply(session, visitor.actor, wanted)
    return _json(policy)


@blueprint.get("/models")
@for_viewers
def list_models() -> Response:
    """The model versions and the data sets."""
    with site.db.read() as session:
        listed = models.versions(session)
    public = {"classes", "thresholds", "metrics", "training", "parent"}
    described = [
        vars(each) | {"manifest": each.manifest and each.manifest.model_dump(include=public)}
        for each in listed
    ]
    return _json({"versions": described, "datasets": model_jobs.dataset_names(site.settings)})


@blueprint.post("/models/<version_id>/promote")
@for_admins
def promote(version_id: str) -> Response:
    """Make a validated version active."""
    site.registry.promote(version_id, visitor.actor, Reasoned.read().reason)
    return _json(policy_in_force())


@blueprint.post("/models/rollback")
@for_admins
def roll_back() -> Response:
    """Go back to the version before."""
    models.withdraw(models.Rollback.read())
    return _json(policy_in_force())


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
