"""How each part of the node is doing, and what needs a person's attention."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from flask import url_for
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cxr_admin_ui.monitoring import drift, figures
from cxr_admin_ui.site import site
from cxr_admin_ui.web.formats import duration, sentence
from cxr_models.findings import Finding, with_thresholds
from cxr_node.faults import SetupError
from cxr_node.store import policies, refusals
from cxr_node.store.admin_tables import JobState
from cxr_node.store.tables import Delivery, DestinationHealth, Policy, now
from cxr_worker.jobs import model_jobs
from cxr_worker.monitoring import backlog, certificates, health

_LATE = timedelta(minutes=5)
_LATEST_DELIVERIES = 10_000
_SIGNS = {"drift": "Drift on", "unread": "Nothing is analysed from", "quiet": "No images from"}
_PARTS = {health.Role.LISTENER: "Listener", health.Role.WORKER: "Inference"}


@dataclass(frozen=True)
class Part:
    name: str
    detail: str
    error: str | None


@dataclass(frozen=True)
class Outbox(Part):
    last_sent: datetime | None = None  #: if it had any of the latest results
    waiting: int = 0
    oldest: datetime | None = None  #: of those waiting
    awaiting_commitment: int = 0


@dataclass(frozen=True)
class Alert:
    level: str  #: "error" or "warning"
    title: str
    text: str
    link: str | None = None


@dataclass(frozen=True)
class NodeStatus:
    parts: list[Part]
    destinations: list[Outbox]
    backlog: int
    oldest_waiting: datetime | None
    free_bytes: int
    alerts: list[Alert]


def node_status() -> NodeStatus:
    """What the overview and the API's status show."""
    settings, problems = site.settings, health.problems(site.store)
    details = {
        health.Role.LISTENER: f"{settings.listener.ae_title}, port {settings.listener.port}",
        health.Role.WORKER: f"Triton at {settings.triton_url}"
        if settings.triton_url
        else "In process",
    }
    parts = [
        Part(name, details[role], problems.get(role) or problems.get("database"))
        for role, name in _PARTS.items()
    ]
    with site.db.read() as session:
        destinations, policy = _destinations(session), policies.current(session)
        live, oldest, backfilled = backlog.analyses(session)
        damaged = backlog.damaged_images(session)
        last_jobs = model_jobs.latest(session, 1)
        refused = refusals.latest(session, now() - timedelta(hours=1), 1)
    alerts = [Alert("error", f"{p.name} is failing", sentence(p.error)) for p in parts if p.error]
    undelivered = url_for("cases.index", delivery="unfinished")
    for box in destinations:
        if text := sentence(box.error) if box.error else _lateness("A result", box.oldest):
            alerts.append(Alert("error", f"Results are not reaching {box.name}", text, undelivered))
    queued = url_for("cases.index", outcome="queued")
    if damaged:
        title = f"{_images(damaged)} missing from storage or damaged"
        alerts.append(Alert("error", title, "Have the PACS send each again.", queued))
    if text := _lateness("An image", oldest):
        alerts.append(Alert("error", "Analysis is behind", text, queued))
    alerts += [
        Alert("warning" if each.is_valid else "error", "Renew a certificate", f"{each}.")
        for each in certificates.configured(settings)
        if each.needs_attention
    ]
    for each in refused:
        if each.outcome == refusals.Outcome.REFUSED:
            title = f"{each.caller or 'A caller'} at {each.address} was refused"
            alerts.append(Alert("warning", title, sentence(each.reason)))
    if not settings.recipients:
        alerts.append(Alert("warning", "No destination", "Results are shown here, and not sent."))
    alerts += image_alerts(policy)
    for job in last_jobs:
        if job.state is JobState.FAILED and now() - job.created_at < timedelta(days=2):
            link, text = url_for("jobs.show", job_id=job.id), "Its page says why."
            alerts.append(Alert("warning", f"The last {job.kind} failed", text, link))
    free = site.store.spool.free_bytes()
    if free < 4 * settings.listener.min_free_mb << 20:
        alerts.append(Alert("warning", "Storage is low", f"{free >> 20:,} MB is left."))
    return NodeStatus(parts, destinations, live + backfilled, oldest, free, alerts)


def _images(count: int) -> str:
    return f"{count:,} {'image' if count == 1 else 'images'}"


def _lateness(what: str, since: datetime | None) -> str | None:
    if since is None or abs(waited := now() - since) <= _LATE:
        return None
    if waited < timedelta():
        return f"{what} has waited since before the clock was set back."
    return f"{what} has waited {duration(waited.total_seconds())}."


def findings_in_force(policy: Policy) -> tuple[Finding, ...]:
    """With the policy's thresholds. Empty if its version is damaged, which inference reports."""
    try:
        return with_thresholds(site.registry.findings(policy.model_version), policy.thresholds)
    except SetupError:
        return ()


def image_alerts(policy: Policy) -> list[Alert]:
    """Warnings of images that have failed, and of devices and senders that changed or stopped."""
    alerts = []
    with site.db.read() as session:
        failed = figures.tally(session, 2).failed.count
    if failed:
        yesterday = date.fromordinal(figures.today() - 1)
        link = url_for("cases.index", outcome="failed", since=yesterday, origin="live")
        title = f"{_images(failed)} could not be analysed"
        alerts.append(Alert("warning", title, "Today and yesterday.", link))
    for sign in drift.signs(site.db, policy.model_version, findings_in_force(policy)):
        subject = "all devices together" if sign.name is None else sign.name or "an unnamed device"
        link = (
            url_for("cases.index", sender=sign.name)
            if sign.source == "caller"
            else url_for("monitoring.index", device=sign.name or None)
        )
        alerts.append(Alert("warning", f"{_SIGNS[sign.kind]} {subject}", sign.text, link))
    return alerts


def _destinations(session: Session) -> list[Outbox]:
    waiting = backlog.deliveries(session)
    latest = select(Delivery.destination, Delivery.delivered_at).order_by(Delivery.id.desc())
    sent = latest.limit(_LATEST_DELIVERIES).subquery().c
    last = select(sent.destination, func.max(sent.delivered_at)).group_by(sent.destination)
    last_sent = dict(session.execute(last).all())
    errors = {each.name: each.error for each in session.scalars(select(DestinationHealth))}
    parts = [
        Outbox(
            each.name,
            f"{each.protocol}, {each.address}",
            errors.get(each.name),
            last_sent.get(each.name),
            *waiting.pop(each.name, backlog.Deliveries()),
        )
        for each in site.settings.recipients
    ]
    gone = "results are waiting for it, but it is no longer in the configuration"
    return parts + [
        Outbox(name, "Not configured", gone, None, *queue) for name, queue in waiting.items()
    ]
