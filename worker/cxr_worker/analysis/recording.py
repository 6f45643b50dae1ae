"""Committing what came of a job, in the one transaction that also deletes the job."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy.orm import Session

from cxr_node.delivery import outbox, routing
from cxr_node.settings import Settings
from cxr_node.status import Status
from cxr_node.store import Store, audit, reviews
from cxr_node.store.leases import still_held
from cxr_node.store.tables import Case, Job, Policy, Result
from cxr_worker.analysis import case_records
from cxr_worker.analysis.dispatch import Dispatch, is_unchanged
from cxr_worker.analysis.outcome import Outcome

log = logging.getLogger(__name__)


class LeaseLost(Exception):
    """Another worker has taken the job over, so nothing was recorded."""


@dataclass(frozen=True)
class Analysis:
    policy: Policy
    outcome: Outcome
    picture_hash: str
    original_id: int | None  #: the case that this one repeats
    dispatch: Dispatch
    seconds: float


def record_analysis(settings: Settings, store: Store, job: Job, analysis: Analysis) -> None:
    """Write an outcome to its case, and put its results in the outbox."""
    outcome, unwanted = analysis.outcome, None
    with _finishing(store, job) as (session, case):
        unchanged = is_unchanged(job, case, analysis.policy, outcome)
        if not unchanged:
            case_records.apply(session, case, outcome, analysis.policy)
            case.analyse_seconds = analysis.seconds
        if outcome.status is Status.IGNORED:
            unwanted = _hand_over(session, settings, case, analysis.original_id)
        else:
            case.picture_hash = analysis.picture_hash
            analysis.dispatch.post(session, case)
            routing.follow_up(session, settings, case, analysis.dispatch.callers)
        action = "routed again" if unchanged else outcome.status
        audit.record(session, audit.NODE, action, case.id, **case_records.summary(case, outcome))
        if original_id := analysis.original_id:
            audit.record(session, case.caller, "received again", original_id, as_case=case.id)
    if unwanted:
        store.spool.remove(unwanted)
    elif case.image:
        store.spool.drop_from_cache(case.image)
    log.info("case %d: %s", case.id, outcome.status + (f" ({case.reason})" if case.reason else ""))


def record_rebuild(
    settings: Settings,
    store: Store,
    job: Job,
    policy: Policy,
    outcome: Outcome,
    replacements: Mapping[Result, Result],
) -> None:
    """Put rebuilt results in the outbox, each in place of a damaged one."""
    with _finishing(store, job) as (session, case):
        if replacements:  # A later release may read the image otherwise, and the row must agree.
            case_records.refresh(session, case, outcome, policy)
        for damaged, rebuilt in replacements.items():
            outbox.replace_result(session, damaged, rebuilt)
        routing.follow_up(session, settings, case, job.served or [])
        uids = {old.sop_instance_uid: new.sop_instance_uid for old, new in replacements.items()}
        summary = case_records.summary(case, outcome)
        audit.record(session, audit.NODE, "results rebuilt", case.id, uids=uids, **summary)
    for name in filter(None, (damaged.file for damaged in replacements)):
        store.spool.remove(name)
    log.info("case %d: %d results rebuilt", case.id, len(replacements))


@contextmanager
def _finishing(store: Store, job: Job) -> Iterator[tuple[Session, Case]]:
    with store.db.write() as session:
        # The case before its job, as in intake, where a repeat may be adding a caller.
        case = session.get_one(Case, job.case_id, with_for_update=True)
        if (held := still_held(session, job)) is None:
            raise LeaseLost
        session.delete(held)
        yield session, case


def _hand_over(
    session: Session, settings: Settings, case: Case, original_id: int | None
) -> str | None:
    """Pass an ignored case's callers and image to its original. Return an image nobody needs."""
    image = None
    if not reviews.labels_of(session, case.id):
        image, case.image = case.image, None
    if original_id:
        original = session.get_one(Case, original_id, with_for_update=True)
        if routing.came_again(session, settings, original, routing.live_callers(case), image):
            return None
    return image
