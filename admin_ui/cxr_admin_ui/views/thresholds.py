"""Thresholds and silent mode: preview, change, and revert."""

from contextlib import suppress
from itertools import zip_longest
from typing import Annotated

from flask import Blueprint, flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from pydantic import Field
from sqlalchemy import select

from cxr_admin_ui.monitoring import charts
from cxr_admin_ui.site import found, site
from cxr_admin_ui.thresholds import policy_changes, preview
from cxr_admin_ui.thresholds.differences import differences
from cxr_admin_ui.thresholds.policy_changes import Edit, PolicyChange, findings_under, thresholds_of
from cxr_admin_ui.web.access import for_admins, for_viewers, visitor
from cxr_admin_ui.web.inputs import Id, Input, Words
from cxr_models.findings import Threshold
from cxr_node.faults import SetupError
from cxr_node.store.tables import Policy

blueprint = Blueprint("thresholds", __name__, url_prefix="/thresholds")

_HISTORY = 50

type Percent = Annotated[float, Field(ge=0, le=100)]


class Row(Input):
    """One finding's fields, in percent as the page shows them."""

    flag: Percent | None = None
    high: Percent | None = None
    enabled: bool | None = None

    def edit_of(self, shown: Threshold) -> Edit:
        """A field that still shows the rounded value that it was given has not been changed."""

        def share(percent: float | None, was: float) -> float | None:
            unchanged = percent is None or percent == round(was * 100, 2)
            return None if unchanged else round((percent or 0) / 100, 6)

        enabled = None if self.enabled == shown.enabled else self.enabled
        flag, high = share(self.flag, shown.flag), share(self.high, shown.high)
        return Edit(flag=flag, high=high, enabled=enabled)


class Form(Input):
    rows: dict[str, Row] = Field(default_factory=dict)
    revision: Id | None = None  #: of the policy that filled the fields
    finding: Words | None = None  #: whose figures are shown
    share: Percent = 10  #: of the studies, to offer a threshold for

    def edits_of(self, shown: Policy) -> dict[str, Edit]:
        """Only what its author changed, so that nobody else's change is undone."""
        known = (key for key in self.rows if key in shown.thresholds)
        edits = {key: self.rows[key].edit_of(shown.thresholds[key]) for key in known}
        return {key: edit for key, edit in edits.items() if edit != Edit()}


@blueprint.get("")
@for_viewers
def index() -> str:
    """The thresholds in force, what the form's would change, and the history."""
    form, problem = Form.read(), None
    with site.db.read() as session:
        latest = select(Policy).order_by(Policy.id.desc()).limit(_HISTORY + 1)
        history = list(session.scalars(latest))
        policy, shown = history[0], session.get(Policy, form.revision or 0) or history[0]
        edits = form.edits_of(shown) if shown.model_version == policy.model_version else {}
        current = proposed = findings_under(site.registry, policy)
        try:
            proposed = policy_changes.edited(current, edits)
        except SetupError as error:
            problem = str(error)
        effects = preview.preview(session, policy.model_version, current, thresholds_of(proposed))
        scores = preview.site_scores(session, policy.model_version, proposed)
    chosen = next((each for each in proposed if each.key == form.finding), proposed[0])
    expected = site.registry.manifest(policy.model_version).expected_scores
    return render_template(
        "thresholds.html",
        form=form,
        policy=policy,
        overtaken=shown.id != policy.id,
        findings=proposed,
        chosen=chosen,
        edits={
            f"thresholds.{key}.{name}": value
            for key, edit in edits.items()
            for name, value in edit.as_arguments().items()
        },
        problem=problem,
        changes=differences(current, proposed),
        preview=effects,
        roc=_roc_chart(effects, chosen.key),
        site_scores=scores[chosen.key],
        fewest_cases=preview.FEWEST_CASES,
        far={
            each.finding.title: side
            for key, each in scores.items()
            if each.finding.threshold.enabled and (side := each.lie_far_from(expected.get(key, ())))
        },
        history=list(zip_longest(history, history[1:]))[:_HISTORY],
        between=_between,
    )


@blueprint.post("")
@for_admins
def change() -> ResponseReturnValue:
    """Put new thresholds or silent mode in force."""
    wanted = PolicyChange.read()
    with site.db.write() as session:
        policy_changes.apply(session, site.registry, visitor.actor, wanted)
    flash("Saved. It applies from the next image on.")
    return redirect(url_for(".index"))


@blueprint.post("/<int:policy_id>/revert")
@for_admins
def revert(policy_id: int) -> ResponseReturnValue:
    """Put an earlier revision's thresholds back in force."""
    wanted = PolicyChange.read()
    with site.db.write() as session:
        policy_changes.revert(session, visitor.actor, wanted, found(session, Policy, policy_id))
    flash(f"The thresholds of revision {policy_id} are in force again.")
    return redirect(url_for(".index"))


def _between(before: Policy | None, after: Policy) -> list[str]:
    with suppress(SetupError):
        earlier = findings_under(site.registry, before) if before else ()
        return differences(earlier, findings_under(site.registry, after))
    return ["Not known, since a model version is missing or damaged."]


def _roc_chart(effects: preview.Preview, key: str) -> charts.Chart:
    chart = charts.Chart(1, "share", 360, 300, legend={"ink": "In force", "flag": "Proposed"})
    chart.label_shares()
    chart.line([(0, 0), (1, 1)], "faint")
    chart.line(effects.roc[key], "main")
    for effect, tone, radius in ((effects.proposed, "flag", 6), (effects.current, "ink", 4)):
        own = effect.findings[key]
        sensitivity, specificity = own.sensitivity.share, own.specificity.share
        if sensitivity is not None and specificity is not None:
            text = f"Sensitivity {sensitivity:.1%}, specificity {specificity:.1%}"
            chart.dot(1 - specificity, sensitivity, tone, text, radius)
    return chart
