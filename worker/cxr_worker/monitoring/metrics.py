"""Prometheus metrics. They are read from the database, so one scrape covers every process."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_models.findings import Band
from cxr_node.faults import Unavailable
from cxr_node.settings import Settings
from cxr_node.status import Status
from cxr_node.store import Store, refusals
from cxr_node.store.tables import Case, Delivery, DestinationHealth, Score, now
from cxr_worker.monitoring import backlog, certificates
from cxr_worker.monitoring.health import Role, living, problems

_WINDOW = timedelta(minutes=5)
_QUANTILES = (0.5, 0.95, 1.0)


class NodeCollector(Collector):
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store

    def collect(self) -> Iterator[Metric]:
        """Every metric that can be had. When some cannot, `ready` must still get through."""
        ready = not problems(self._store)
        yield GaugeMetricFamily("cxr_triage_ready", "1 if images are received and analysed", ready)
        yield _certificates(self._settings)
        with suppress(OSError):
            free = self._store.spool.free_bytes()
            yield GaugeMetricFamily("cxr_triage_spool_free_bytes", "Free space for images", free)
        with suppress(Unavailable), self._store.db.read() as session:
            yield from _processes(session)
            yield from _refusals(session)
            yield from _backlog(session)
            yield from _destinations(session, [each.name for each in self._settings.recipients])
            yield from _recent_work(session)


def _certificates(settings: Settings) -> Metric:
    left = GaugeMetricFamily(
        "cxr_triage_certificate_expiry_seconds", "Time until it expires", labels=["certificate"]
    )
    for each in certificates.configured(settings):
        left.add_metric([each.key], (each.expires - now()).total_seconds())
    return left


def _processes(session: Session) -> Iterator[Metric]:
    up = GaugeMetricFamily(
        "cxr_triage_processes", "Processes that are alive and well", labels=["role"]
    )
    for role in Role:
        up.add_metric([role], sum(beat.error is None for beat in living(session, role)))
    yield up


def _refusals(session: Session) -> Iterator[Metric]:
    refused = CounterMetricFamily(
        "cxr_triage_refused_associations", "Callers refused or aborted", labels=["outcome"]
    )
    for outcome, times in refusals.totals(session).items():
        refused.add_metric([outcome], times)
    yield refused


def _age(moment: datetime | None) -> float:
    """A time in the future is from before the clock was set back, and should alert too."""
    return abs(now() - moment).total_seconds() if moment else 0


def _backlog(session: Session) -> Iterator[Metric]:
    count, oldest, behind = backlog.analyses(session)
    age = _age(oldest)
    yield GaugeMetricFamily("cxr_triage_backlog", "Images waiting for analysis", count)
    yield GaugeMetricFamily("cxr_triage_oldest_job_age_seconds", "Age of the oldest of them", age)
    yield GaugeMetricFamily("cxr_triage_backfill_backlog", "Backfilled images waiting", behind)
    damaged = backlog.damaged_images(session)
    yield GaugeMetricFamily("cxr_triage_damaged_images", "Images to be sent again", damaged)


def _destinations(session: Session, configured: list[str]) -> Iterator[Metric]:
    unfinished = backlog.deliveries(session)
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
    for name in sorted({*configured, *unfinished}):
        due = unfinished.get(name, backlog.Deliveries())
        uncommitted.add_metric([name], due.awaiting_commitment)
        outbox.add_metric([name], due.waiting)
        ages.add_metric([name], _age(due.oldest))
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
    bands = GaugeMetricFamily(
        "cxr_triage_recent_findings", "Scores in the last 5 minutes", labels=["finding", "band"]
    )
    scored = select(Score.finding, Score.band).where(
        Score.case_id.in_(select(Case.id).where(Case.finished_at > since)), Score.band.is_not(None)
    )
    counts = Counter((finding, band) for finding, band in session.execute(scored))
    for finding in sorted({finding for finding, _ in counts}):
        for band in Band:
            bands.add_metric([finding, band], counts[finding, band])
    yield bands
    samples = {
        "receive": [case.receive_seconds for case in cases],
        "analyse": [case.analyse_seconds for case in cases],
        "deliver": list(
            session.scalars(select(Delivery.send_seconds).where(Delivery.delivered_at > since))
        ),
    }
    # Only a summary may have the label `quantile`.
    steps = Metric("cxr_triage_step_seconds", "Time per step in the last 5 minutes", "summary")
    for step, seconds in samples.items():
        if known := [each for each in seconds if each is not None]:
            for quantile in _QUANTILES:
                labels = {"step": step, "quantile": str(quantile)}
                steps.add_sample(steps.name, labels, float(np.quantile(known, quantile)))
    yield steps
