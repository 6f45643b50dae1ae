"""Storage Commitment Push Model, as SCU (PS3.4 J). A delivery is unfinished until it is committed.

While it waits, a delivery is simply due again at its deadline, so that an answer which never
comes, or a crash on either side, ends in sending it again.
"""

import logging
import uuid
from datetime import timedelta

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import evt
from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_node.delivery import health
from cxr_node.dicom.attributes import items, text, word
from cxr_node.faults import Unavailable
from cxr_node.network.statuses import StoreStatus
from cxr_node.store import audit
from cxr_node.store.database import Database
from cxr_node.store.leases import release
from cxr_node.store.tables import Delivery, Result, now
from cxr_node.threads import backoff

log = logging.getLogger(__name__)

PUSH_MODEL_INSTANCE = UID("1.2.840.10008.1.20.1.1")
REQUEST_ACTION = 1
_LONGEST_RETRY_SECONDS = 3600
_MOST_DOUBLINGS = 5


def begin(delivery: Delivery, seconds: float) -> str:
    """Start the wait, and return the Transaction UID. Commit this first: answers can be quick."""
    delivery.commitment_uid = delivery.commitment_uid or f"2.25.{uuid.uuid4().int}"
    # The wait grows, so that an archive which never answers is not sent everything all the time.
    wait = seconds * 2 ** min(delivery.commitment_requests, _MOST_DOUBLINGS)
    delivery.commitment_requests += 1
    delivery.asked_at, delivery.due_at = now(), now() + timedelta(seconds=wait)
    # Each request needs its own UID. Under one root, a late answer to an earlier one still counts.
    return f"{delivery.commitment_uid}.{delivery.commitment_requests}"


def request(transaction_uid: str, result: Result) -> Dataset:
    """The Action Information that asks for commitment of one result."""
    action, item = Dataset(), Dataset()
    item.ReferencedSOPClassUID = result.sop_class_uid
    item.ReferencedSOPInstanceUID = result.sop_instance_uid
    action.TransactionUID, action.ReferencedSOPSequence = transaction_uid, [item]
    return action


def receive_report(event: evt.Event, db: Database) -> tuple[int, None]:
    """Handle EVT_N_EVENT_REPORT, on the courier's association or on one to the listener."""
    report = event.event_information
    try:
        with db.write() as session:
            if delivery := asked_by(session, text(report, "TransactionUID")):
                _settle(session, delivery, report)
    except Unavailable as error:
        log.warning("could not record a storage commitment: %s", error)
        return StoreStatus.PROCESSING_FAILURE, None
    return StoreStatus.SUCCESS, None


def asked_by(session: Session, transaction_uid: str) -> Delivery | None:
    """Lock and return the unfinished delivery that this transaction is about, if there is one."""
    root = transaction_uid.rpartition(".")[0]
    query = select(Delivery).where(Delivery.commitment_uid == root, Delivery.due_at.is_not(None))
    return session.scalar(query.with_for_update())


def failed(session: Session, delivery: Delivery, reason: str) -> None:
    """End the wait, and have the result sent again unless a courier is doing so already."""
    if delivery.asked_at is None:
        return
    delivery.asked_at = delivery.delivered_at = None
    delivery.error = reason
    if delivery.lease is None:
        release(delivery, reason, backoff(delivery.commitment_requests, _LONGEST_RETRY_SECONDS))
    health.failed(session, delivery.destination, reason)
    _record(session, delivery, "commitment failed", reason=reason)
    log.warning("case %d: %s: %s", delivery.case_id, delivery.destination, reason)


def _settle(session: Session, delivery: Delivery, report: Dataset) -> None:
    def entries(sequence: str) -> list[Dataset]:
        uid = delivery.result.sop_instance_uid
        return [e for e in items(report, sequence) if text(e, "ReferencedSOPInstanceUID") == uid]

    if failures := entries("FailedSOPSequence"):
        reason = word(failures[0], "FailureReason")
        failed(session, delivery, f"did not commit to storing it: reason 0x{reason:04X}")
    elif not entries("ReferencedSOPSequence"):
        failed(session, delivery, "its storage commitment report does not list it")
    else:
        delivery.due_at = delivery.lease = delivery.error = delivery.asked_at = None
        delivery.delivered_at, delivery.committed_at = delivery.delivered_at or now(), now()
        health.recovered(session, delivery.destination)
        _record(session, delivery, "committed")


def _record(session: Session, delivery: Delivery, action: str, **details: object) -> None:
    audit.record(
        session,
        audit.NODE,
        action,
        delivery.case_id,
        destination=delivery.destination,
        uid=delivery.result.sop_instance_uid,
        **details,
    )
