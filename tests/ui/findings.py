"""Cases that were read for four findings, written as the worker and a reviewer write them."""

import uuid
from datetime import timedelta

from cxr_models.findings import Presence, with_thresholds
from cxr_models.reading import Reading
from cxr_models.version.manifest import Manifest
from cxr_node.status import Status
from cxr_node.store import policies, reviews
from cxr_node.store.tables import Case, now
from cxr_worker.analysis import case_records
from cxr_worker.analysis.outcome import Outcome
from tests.support.readings import FOUR

VERSION = "00000000f0f4"


def use_four_findings(store, monkeypatch=None):
    """Put a version in force that has FOUR's findings. It has no graphs, so it reads no image."""
    thresholds = {each.key: each.threshold for each in FOUR}
    with store.db.write() as session:
        policies.change(
            session,
            "test",
            "changed",
            "",
            model_version=VERSION,
            thresholds=thresholds,
            silent=False,
        )
    if monkeypatch:
        manifest = Manifest.model_construct(findings=FOUR, networks={})
        monkeypatch.setattr("cxr_worker.versions.registry.Registry.manifest", lambda *_: manifest)


def analyse(session, case, scores, child=False):
    """Findings that `scores` leaves out score low, and those that it gives as None not at all."""
    policy = policies.current(session)
    scores = {each.key: 0.04 for each in FOUR} | scores
    scores = {key: score for key, score in scores.items() if score is not None}
    reading = Reading(VERSION, with_thresholds(FOUR, policy.thresholds), scores, {}, child)
    case_records.apply(session, case, Outcome(Status.ANALYSED, reading=reading), policy)


def add_cases(store, cases):
    """Each is a dictionary of columns, and may have `scores`, `labels`, `child` and `days_ago`."""

    def add(session, scores=None, labels=None, child=False, days_ago=0, status=None, **fields):
        fixed = {"caller": "PACS", "sop_class_uid": "1.2", "sop_instance_uid": "1.2.3"}
        fixed |= {"content_hash": uuid.uuid4().hex, "received_at": now() - timedelta(days_ago)}
        session.add(case := Case(**fixed | fields, status=status or Status.QUEUED))
        session.flush()
        if status is None:
            analyse(session, case, scores or {}, child)
        if labels:
            stated = {key: Presence(each) for key, each in labels.items()}
            reviews.review(session, "test", case.id, stated, "", FOUR)

    with store.db.write(durable=False) as session:
        for case in cases:
            add(session, **case)
