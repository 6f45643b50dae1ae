"""Scores, declines and agreement with reviewers: over time, by finding and by device."""

from dataclasses import astuple
from datetime import datetime
from typing import Any, Literal

import numpy as np
from flask import Blueprint, render_template
from sqlalchemy.orm import Session

from cxr_admin_ui.monitoring import charts, drift, figures, samples
from cxr_admin_ui.monitoring.figures import Tally
from cxr_admin_ui.monitoring.node_status import findings_in_force, image_alerts
from cxr_admin_ui.monitoring.samples import Sample
from cxr_admin_ui.site import site
from cxr_admin_ui.views.overview import policy_in_force, volume_chart
from cxr_admin_ui.web.access import for_viewers
from cxr_admin_ui.web.inputs import Input, Words
from cxr_models.findings import Finding, Key
from cxr_node.store.case_counts import CaseCount, Span
from cxr_node.store.tables import Case

blueprint = Blueprint("monitoring", __name__)

_PERIODS = {"month": (30, Span.DAY), "quarter": (13, Span.WEEK), "year": (52, Span.WEEK)}
_BINS = 20
_MOST_ROWS = 100
_SCORES_DRAWN = 1000


class Scope(Input):
    period: Literal["month", "quarter", "year"] = "month"
    device: Words | None = None
    finding: Key | None = None  #: whose scores are drawn


@blueprint.get("/monitoring")
@for_viewers
def index() -> str:
    """The alerts, and the figures of one period for one device or all."""
    scope, policy = Scope.read(), policy_in_force()
    count, span = _PERIODS[scope.period]
    first_day = figures.period_starts(count, span)[0]
    in_period = figures.last_periods(count, span)
    of_device = [CaseCount.device == scope.device] if scope.device else []
    findings, alerts = findings_in_force(policy), image_alerts(policy)
    drawn = next((each for each in findings if each.key == scope.finding), None)
    drawn = drawn or next((each for each in findings if each.threshold.enabled), None)
    labelled = samples.latest_labelled(policy.model_version)
    labelled = labelled.where(Case.day >= first_day, ~Case.backfilled)
    labelled = labelled.filter_by(device=scope.device) if scope.device else labelled
    with site.db.read() as session:
        periods = figures.over_time(session, count, span, *of_device)
        sources = figures.tallies(session, [CaseCount.device, CaseCount.caller], in_period)
        devices = _rows(session, CaseCount.device, figures.summed(sources, 0))
        return render_template(
            "monitoring.html",
            scope=scope,
            per=span.name.lower(),
            alerts=alerts,
            total=sum(periods.values(), Tally.of()),
            volume=volume_chart(periods),
            trends={
                name: charts.trend({d: astuple(getattr(t, name)) for d, t in periods.items()}, tone)
                for name, tone in (("flagged", "flag"), ("declined", "main"), ("agreement", "main"))
            },
            findings=findings,
            flags=figures.flags_by_finding(session, in_period, *of_device),
            judged=Sample.read(session, labelled, findings, labelled=True).decide(findings),
            sample_size=samples.SAMPLE_SIZE,
            drawn=drawn,
            scores=drawn and _score_chart(session, policy.model_version, scope, findings, drawn),
            devices=[row for row in devices if row[1].declined.of],
            senders=_rows(session, CaseCount.caller, figures.summed(sources, 1)),
            drift=drift,
        )


def _rows(
    session: Session, by: Any, tallies: dict[str, Tally]
) -> list[tuple[str, Tally, datetime]]:
    """The name, tally and last receipt of the busiest devices or senders."""
    last = figures.last_received(session, by)
    busiest = sorted(tallies, key=lambda name: (-tallies[name].received, name))[:_MOST_ROWS]
    return [(name, tallies[name], last[name]) for name in busiest]


def _score_chart(
    session: Session, version: str, scope: Scope, findings: tuple[Finding, ...], drawn: Finding
) -> charts.Chart:
    """The two windows that drift is judged on."""
    own = [CaseCount.model_version == version]
    own += [CaseCount.device == scope.device] if scope.device else []

    def shares(days: int, ago: int) -> samples.Numbers:
        count = figures.tally(session, days, *own, ago=ago).flagged.of
        ids = samples.spread(
            version, scope.device, figures.days(days, ago), _SCORES_DRAWN / (count or 1)
        )
        scores = Sample.read(session, ids, findings).decide(findings)[drawn.key].shown_scores
        return np.asarray(np.histogram(scores, _BINS, (0, 1))[0] / max(len(scores), 1))

    recent, earlier = (shares(*window) for window in drift.WINDOWS)
    legend = {"main": f"Last {drift.RECENT_DAYS} days", "ink": f"The {drift.BASELINE_DAYS} before"}
    chart = charts.Chart(max(recent.max(), earlier.max()), "share", legend=legend)
    chart.label_shares()
    chart.rule(drawn.threshold.flag, "threshold")
    for place, share in enumerate(recent):
        text = f"{share:.1%} scored {place / _BINS:.0%} to {(place + 1) / _BINS:.0%}"
        chart.bar(place, _BINS, 0, share, "main", text)
    if earlier.any():
        chart.line([((n + 0.5) / _BINS, share) for n, share in enumerate(earlier)], "ink")
    return chart
