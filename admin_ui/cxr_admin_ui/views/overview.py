"""The first page: is it working, and does anything need me?"""

from datetime import date, timedelta

from flask import Blueprint, render_template

from cxr_admin_ui.cases import case_list
from cxr_admin_ui.cases.case_list import CaseFilter
from cxr_admin_ui.monitoring import charts, figures
from cxr_admin_ui.monitoring.node_status import node_status
from cxr_admin_ui.site import site
from cxr_admin_ui.views.cases import table_of
from cxr_admin_ui.web.access import for_viewers
from cxr_node.store import policies, refusals
from cxr_node.store.case_counts import Span
from cxr_node.store.tables import Policy, now

blueprint = Blueprint("overview", __name__)

_UNREVIEWED = CaseFilter(outcome="flagged", reviewed="no", origin="live")


@blueprint.app_template_global()
def policy_in_force() -> Policy:
    """The version and the thresholds that the next image will be read with."""
    with site.db.read() as session:
        return policies.current(session)


@blueprint.get("/")
@for_viewers
def index() -> str:
    """Today's work, the node's health, and the flagged cases that nobody has reviewed."""
    status = node_status()
    with site.db.read() as session:
        month = figures.over_time(session, 30, Span.DAY)
        day, unreviewed = max(month), case_list.page(session, _UNREVIEWED, 6)
        return render_template(
            "overview.html",
            status=status,
            today=month[day],
            of_today=CaseFilter(since=day, until=day, origin="live").as_arguments(),
            week=figures.tally(session, 7),
            time_to_result=figures.time_to_result(session),
            volume=volume_chart(month, width=680, height=230),
            refused=refusals.latest(session, now() - timedelta(days=7), 8),
            arguments=_UNREVIEWED.as_arguments(),
            unreviewed=unreviewed.total,
            listener=site.settings.listener,
            **table_of(session, unreviewed.cases),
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
