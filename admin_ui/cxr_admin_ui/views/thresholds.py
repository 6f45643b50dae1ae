"""Thresholds and silent mode: preview, change, and revert."""

from typing import Annotated

from flask import Blueprint, flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from pydantic import Field
from sqlalchemy import select

from cxr_admin_ui.monitoring import charts
from cxr_admin_ui.site import found, site
from cxr_admin_ui.thresholds import policy_changes
from cxr_admin_ui.thresholds.policy_changes import PolicyChange
from cxr_admin_ui.thresholds.preview import Preview, preview
from cxr_admin_ui.web.access import for_admins, for_viewers, visitor
from cxr_admin_ui.web.inputs import Input
from cxr_models.version import Thresholds
from cxr_node.store.tables import Policy
from cxr_worker.versions.registry import thresholds_of

blueprint = Blueprint("thresholds", __name__, url_prefix="/thresholds")

_HISTORY = 50


class Proposal(Input):
    """In percent, as the page shows them."""

    flag: Annotated[float, Field(gt=0, lt=100)] | None = None
    covid19: Annotated[float, Field(ge=0, le=100)] | None = None


@blueprint.get("")
@for_viewers
def index() -> str:
    proposal = Proposal.read()
    with site.db.read() as session:
        history = list(session.scalars(select(Policy).order_by(Policy.id.desc()).limit(_HISTORY)))
    policy = history[0]
    current = thresholds_of(policy)
    proposed = Thresholds(
        flag=_share(proposal.flag, current.flag), covid19=_share(proposal.covid19, current.covid19)
    )
    effects = preview(site.index, policy.model_version, current, proposed)
    return render_template(
        "thresholds.html",
        policy=policy,
        history=history,
        preview=effects,
        changed=proposed != current,
        roc=_roc_chart(effects),
    )


@blueprint.post("")
@for_admins
def change() -> ResponseReturnValue:
    wanted = PolicyChange.read()
    with site.db.write() as session:
        policy_changes.apply(session, visitor.actor, wanted)
    flash("Saved. It applies from the next image on.")
    return redirect(url_for(".index"))


@blueprint.post("/<int:policy_id>/revert")
@for_admins
def revert(policy_id: int) -> ResponseReturnValue:
    wanted = PolicyChange.read()
    with site.db.write() as session:
        policy_changes.revert(session, visitor.actor, wanted, found(session, Policy, policy_id))
    flash(f"The thresholds of revision {policy_id} are in force again.")
    return redirect(url_for(".index"))


def _share(percent: float | None, current: float) -> float:
    """A field that still shows the rounded value in force has not been changed."""
    return current if percent in (None, round(current * 100, 2)) else (percent or 0) / 100


def _roc_chart(effects: Preview) -> charts.Chart:
    chart = charts.Chart(1, "share", 360, 300, legend={"ink": "In force", "flag": "Proposed"})
    chart.label_shares()
    chart.line([(0, 0), (1, 1)], "faint")
    chart.line(effects.roc, "main")
    for effect, tone, radius in ((effects.proposed, "flag", 6), (effects.current, "ink", 4)):
        sensitivity, specificity = effect.sensitivity.share or 0, effect.specificity.share or 0
        text = f"Sensitivity {sensitivity:.1%}, specificity {specificity:.1%}"
        chart.dot(1 - specificity, sensitivity, tone, text, radius)
    return chart
