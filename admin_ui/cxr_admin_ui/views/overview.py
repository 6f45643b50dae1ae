"""The first page: is it working, and does anything need me?"""

from datetime import date, timedelta

from flask import Blueprint, render_template

from cxr_admin_ui.cases import case_list
from cxr_admin_ui.monitoring import charts, figures
from cxr_admin_ui.monitoring.node_status import node_status
from cxr_admin_ui.site import site
from cxr_admin_ui.web.access import for_viewers
from cxr_node.store import policies, refusals
from cxr_node.store.tables import Policy, now

blueprint = Blueprint("overview", __name__)


@blueprint.app_template_global()
def policy_in_force() -> Policy:
    with site.db.read() as session:
        return policies.current(session)


@blueprint.get("/")
@for_viewers
def index() -> str:
    month = figures.last_days(site.index.facts(), 30)
    today, week = figures.last_days(month, 1), figures.last_days(month, 7)
    unreviewed = case_list.CaseFilter(outcome="flagged", reviewed="no", origin="live")
    with site.db.read() as session:
        waiting = case_list.listing(session, site.index, unreviewed)
        flagged = case_list.cases_of(session, waiting.first(6))
        refused = refusals.latest(session, now() - timedelta(days=7), 8)
    return render_template(
        "overview.html",
        status=node_status(),
        today=figures.tally(today),
        week=figures.tally(week),
        time_to_result=figures.time_to_result(today),
        volume=volume_chart(figures.over_time(month, 30), width=680, height=230),
        flagged=flagged,
        refused=refused,
        to_review=unreviewed.as_arguments(),
        unreviewed=len(waiting),
        listener=site.settings.listener,
    )


def volume_chart(
    periods: dict[date, figures.Tally], width: int = 520, height: int = 190
) -> charts.Chart:
    """Without what is ignored: one forwarded CT would dwarf a day's chests."""
    legend = {"flag": "Flagged", "main": "Not flagged", "faint": "Not analysed"}
    counts = {
        day: (flags.count, flags.of - flags.count, each.declined.count + each.failed.count)
        for day, each in periods.items()
        for flags in [each.flagged]
    }
    return charts.stacked(legend, counts, width, height)
