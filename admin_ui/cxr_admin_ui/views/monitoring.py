"""Scores, declines and agreement with reviewers, over time and by device."""

from dataclasses import astuple
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from flask import Blueprint, render_template

from cxr_admin_ui.cases.case_index import Column, Facts
from cxr_admin_ui.monitoring import charts, drift, figures
from cxr_admin_ui.monitoring.node_status import drift_alerts
from cxr_admin_ui.site import site
from cxr_admin_ui.views.overview import policy_in_force, volume_chart
from cxr_admin_ui.web.access import for_viewers
from cxr_admin_ui.web.inputs import Input, Words
from cxr_node.status import Status

blueprint = Blueprint("monitoring", __name__)

# Days in all, and for each point.
_PERIODS = {"month": (30, 1), "quarter": (91, 7), "year": (364, 7)}
_BINS = 20
_MOST_ROWS = 100


class Scope(Input):
    period: Literal["month", "quarter", "year"] = "month"
    device: Words | None = None


@blueprint.get("/monitoring")
@for_viewers
def index() -> str:
    scope, policy = Scope.read(), policy_in_force()
    days, step = _PERIODS[scope.period]
    everything = figures.last_days(site.index.facts(), days)
    chests = ~everything.are(Status.IGNORED)
    facts = everything
    if scope.device:
        facts = everything[everything.device == site.index.place(scope.device)]
    periods = figures.over_time(facts, days, step)
    trends = {
        name: charts.trend(
            {day: astuple(getattr(each, name)) for day, each in periods.items()}, tone
        )
        for name, tone in (("flagged", "flag"), ("declined", "main"), ("agreement", "main"))
    }
    return render_template(
        "monitoring.html",
        scope=scope,
        per="day" if step == 1 else "week",
        alerts=drift_alerts(policy.model_version),
        device_names=site.index.names_in(everything.device[chests]),
        total=figures.tally(facts),
        volume=volume_chart(periods),
        scores=_score_chart(facts, policy.model_version, policy.flag_threshold),
        trends=trends,
        devices=[row for row in _rows(everything, everything.device) if row[1].declined.of],
        senders=_rows(everything, everything.sender),
        drift=drift,
    )


def _rows(facts: Facts, groups: Column) -> list[tuple[str, figures.Tally, datetime]]:
    """The name, tally and last receipt of the busiest in a column."""
    counts = np.bincount(groups)
    tallies, last = figures.tallies(facts, groups, len(counts)), np.zeros(len(counts), np.uint32)
    np.maximum.at(last, groups, facts.received)
    return [
        (site.index.names[place], tallies[place], datetime.fromtimestamp(int(last[place]), UTC))
        for place in np.argsort(-counts)[:_MOST_ROWS]
        if counts[place]
    ]


def _score_chart(facts: Facts, version: str, threshold: float) -> charts.Chart:
    scored = facts.analysed & (facts.version == site.index.place(version))
    lately = facts.day > figures.today() - drift.RECENT_DAYS
    recent, earlier = (
        np.histogram(np.minimum(facts.score[mask], 1), _BINS, (0, 1))[0] / max(mask.sum(), 1)
        for mask in (scored & lately, scored & ~lately)
    )
    legend = {"main": f"Last {drift.RECENT_DAYS} days", "ink": "Earlier"}
    chart = charts.Chart(max(recent.max(), earlier.max()), "share", legend=legend)
    chart.label_shares()
    chart.rule(threshold, "threshold")
    for place, share in enumerate(recent):
        text = f"{share:.1%} scored {place / _BINS:.0%} to {(place + 1) / _BINS:.0%}"
        chart.bar(place, _BINS, 0, share, "main", text)
    if earlier.any():
        chart.line([((n + 0.5) / _BINS, share) for n, share in enumerate(earlier)], "ink")
    return chart
