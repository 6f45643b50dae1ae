"""Prometheus metrics. They are read from the database, so one scrape covers every process."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cxr_node.settings import Settings
from cxr_node.status import Status
from cxr_node.store import Store
from cxr_node.store.tables import Case, Delivery, DestinationHealth, Job, Priority, now
from cxr_worker.health import Role, living

_WINDOW = timedelta(minutes=5)
_QUANTILES = (0.5, 0.95, 1.0)


class NodeCollector(Collector):
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store

    def collect(self) -> Iterator[Metric]:
        free = self._store.spool.free_bytes()
        yield GaugeMetricFamily("cxr_triage_spool_free_bytes", "Free space for images", free)
        with self._store.db.read() as session:
            yield from _processes(session)
            yield from _backlog(session)
            yield from _destinations(session, [each.name for each in self._settings.recipients])
            yield from _recent_work(session)


def _processes(session: Session) -> Iterator[Metric]:
    up = GaugeMetricFamily(
        "cxr_triage_processes", "Processes that are alive and well", labels=["role"]
    )
    for role in Role:
        up.add_metric([role], sum(beat.error is None for beat in living(session, role)))
    yield up


def _backlog(session: Session) -> Iterator[Metric]:
    live = Job.priority < Priority.BACKGROUND
    count, oldest = session.execute(
        select(func.count(), func.min(Job.created_at)).where(live)
    ).one()
    age = (now() - oldest).total_seconds() if oldest else 0
    yield GaugeMetricFamily("cxr_triage_backlog", "Images waiting for analysis", count)
    yield GaugeMetricFamily("cxr_triage_oldest_job_age_seconds", "Age of the oldest of them", age)
    behind = session.scalars(select(func.count(Job.id)).where(~live)).one()
    yield GaugeMetricFamily("cxr_triage_backfill_backlog", "Backfilled images waiting", behind)


def _destinations(session: Session, configured: list[str]) -> Iterator[Metric]:
    pending = select(Delivery.destination, func.count(), func.min(Delivery.created_at))
    pending = pending.where(Delivery.due_at.is_not(None)).group_by(Delivery.destination)
    in_time = Delivery.asked_at.is_not(None) & Delivery.error.is_(None)
    rows = session.execute(pending.where(~in_time))
    waiting = {name: (count, (now() - oldest).total_seconds()) for name, count, oldest in rows}
    asked = {name: count for name, count, _ in session.execute(pending.where(in_time))}
    failures = {each.name: each.failures for each in session.scalars(select(DestinationHealth))}
    labels = ["destination"]
    outbox = GaugeMetricFamily("cxr_triage_outbox", "Results waiting to be sent", labels=labels)
    ages = GaugeMetricFamily(
        "cxr_triage_oldest_delivery_age_seconds", "Age of the oldest of them", labels=labels
    )
    failed = CounterMetricFamily(
        "cxr_triage_delivery_failures", "Failed attempts to send", labels=labels
    )
    uncommitted = GaugeMetricFamily(
        "cxr_triage_awaiting_commitment", "Results sent and not yet committed", labels=labels
    )
    for name in sorted({*configured, *waiting, *asked}):
        uncommitted.add_metric([name], asked.get(name, 0))
        count, age = waiting.get(name, (0, 0))
        outbox.add_metric([name], count)
        ages.add_metric([name], age)
        failed.add_metric([name], failures.get(name, 0))
    yield from (outbox, ages, failed, uncommitted)


def _recent_work(session: Session) -> Iterator[Metric]:
    since = now() - _WINDOW
    timed = select(Case.status, Case.receive_seconds, Case.analyse_seconds)
    cases = session.execute(timed.where(Case.finished_at > since)).all()
    outcomes = GaugeMetricFamily(
        "cxr_triage_recent_cases", "Outcomes in the last 5 minutes", labels=["status"]
    )
    for status in Status:
        if status is not Status.QUEUED:
            outcomes.add_metric([status], sum(case.status is status for case in cases))
    yield outcomes
    samples = {
        "receive": [case.receive_seconds for case in cases],
        "analyse": [case.analyse_seconds for case in cases],
        "deliver": list(
            session.scalars(select(Delivery.send_seconds).where(Delivery.delivered_at > since))
        ),
    }
    steps = GaugeMetricFamily(
        "cxr_triage_step_seconds",
        "Time per step in the last 5 minutes",
        labels=["step", "quantile"],
    )
    for step, seconds in samples.items():
        if known := [each for each in seconds if each is not None]:
            for quantile in _QUANTILES:
                steps.add_metric([step, str(quantile)], float(np.quantile(known, quantile)))
    yield steps
