"""Emptying the outbox. Each destination has its own courier, so that a dead one delays no other."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from pydicom.uid import Comprehensive3DSRStorage
from sqlalchemy.orm import Session

from cxr_node.delivery import commitment, fallback, health, notices, outbox
from cxr_node.delivery.cstore import StoreSender
from cxr_node.delivery.sender import NotStored, Parcel, ProcessingFailure, Rejected, Sender
from cxr_node.delivery.senders import sender_for
from cxr_node.faults import Unavailable
from cxr_node.settings import Archive, Destination, Recipient, Settings
from cxr_node.store import Store, audit, integrity
from cxr_node.store.leases import Leases, release, still_held
from cxr_node.store.tables import Delivery, Result, now
from cxr_node.threads import Loop, backoff

log = logging.getLogger(__name__)

_LINGER_SECONDS = 3  # An open association spares the next result a handshake, but takes a slot.
_LONGEST_RETRY_SECONDS = 10
_LONGEST_RETRY_IF_REJECTED_SECONDS = 900


class Courier:
    """Takes one destination's deliveries from the outbox, and records how each attempt ends."""

    def __init__(
        self,
        recipient: Recipient,
        sender: Sender,
        store: Store,
        leases: Leases,
        wake_couriers: Callable[[], None],
    ) -> None:
        self._name, self._sender, self._store, self._leases = recipient.name, sender, store, leases
        self._wake_couriers = wake_couriers
        self._sr_3d = isinstance(recipient, Archive) and recipient.sr_3d
        self._linger: float = _LINGER_SECONDS
        self._commitment_seconds: float | None = None
        if isinstance(recipient, Destination) and recipient.commitment:
            self._commitment_seconds = recipient.commitment_seconds
            self._linger = recipient.timeout_seconds / 2  # The report may come this way.
        self._last_used = 0.0
        self._turned_down = False

    def deliver_next(self) -> bool:
        """Deliver the most urgent result that is due. Return whether there was one."""
        least_tried, self._turned_down = self._turned_down, False
        with self._leases.claim(
            Delivery, destination=self._name, least_tried=least_tried
        ) as delivery:
            if delivery is None:
                if time.monotonic() - self._last_used > self._linger:
                    self._sender.close()
                return False
            try:
                self._deliver(delivery)
            finally:
                if delivery.study_key:  # The case's images may be waiting for this message.
                    self._wake_couriers()
            self._last_used = time.monotonic()
            return True

    def _deliver(self, delivery: Delivery) -> None:
        if delivery.asked_at:
            with self._store.db.write(durable=False) as session:
                if not (held := still_held(session, delivery)):
                    return  # The answer came just now.
                commitment.failed(session, held, "sent no storage commitment report in time")
        with self._store.db.read() as session:
            result = session.get_one(Result, delivery.result_id)
        if not integrity.result_is_intact(self._store, result):
            self._have_rebuilt(delivery)
            return
        started = time.perf_counter()
        # While the peer is down the order stands, so that flagged results go first afterwards.
        delay = 0.0
        try:
            self._sender.connect()
            # From here on this object may be the cause, so it steps aside for the others.
            delay = backoff(delivery.attempts, _LONGEST_RETRY_SECONDS)
            sent = self._send(delivery, result)
        except Unavailable as error:
            self._turned_down = delay > 0
            self._sender.close()
            self._failed(delivery, str(error), delay)
            raise
        except Exception as error:
            known = isinstance(error, Rejected)
            reason = str(error) if known else f"internal error ({type(error).__name__})"
            log.warning("case %d: %s: %s", delivery.case_id, self._name, reason, exc_info=not known)
            self._failed(
                delivery, reason, backoff(delivery.attempts, _LONGEST_RETRY_IF_REJECTED_SECONDS)
            )
        else:
            if sent:
                self._delivered(delivery, sent, time.perf_counter() - started)

    def _send(self, delivery: Delivery, result: Result) -> Result | None:
        """Return what was sent, or None if another courier has taken the delivery over."""
        if result.sop_class_uid != Comprehensive3DSRStorage:
            self._sender.send(self._parcel(result))
            return result
        if self._sr_3d and (not isinstance(self._sender, StoreSender) or self._sender.takes_3d()):
            try:
                self._sender.send(self._parcel(result))
                return result
            except (NotStored, ProcessingFailure) as answer:
                if not fallback.is_refusal(delivery, answer):
                    raise
        if copy := fallback.substitute(self._store, delivery, result):
            self._sender.send(self._parcel(copy))
        return copy

    def _have_rebuilt(self, delivery: Delivery) -> None:
        log.warning("case %d: %s", delivery.case_id, integrity.DAMAGED_RESULT)
        delay = backoff(delivery.attempts, _LONGEST_RETRY_IF_REJECTED_SECONDS)
        self._failed(delivery, integrity.DAMAGED_RESULT, delay)
        with self._store.db.write(durable=False) as session:
            outbox.request_rebuild(session, delivery)

    def _parcel(self, result: Result) -> Parcel:
        content = result.message or self._store.spool.path(result.file or "")
        return Parcel(result.sop_instance_uid, content)

    def _delivered(self, delivery: Delivery, result: Result, seconds: float) -> None:
        transaction_uid = None
        with self._store.db.write() as session:
            if held := still_held(session, delivery):
                held.due_at = held.lease = None
                held.delivered_at, held.send_seconds = now(), seconds
                # A failure to commit stays in view until one succeeds.
                if not (self._commitment_seconds and held.commitment_requests):
                    held.error = None
                if self._commitment_seconds:
                    transaction_uid = commitment.begin(held, self._commitment_seconds)
            _attempted(session, delivery)
            if not self._commitment_seconds:
                health.recovered(session, self._name)
            audit.record(
                session,
                audit.NODE,
                "delivered",
                delivery.case_id,
                destination=self._name,
                kind=result.kind,
                uid=result.sop_instance_uid,
            )
        log.info("case %d: %s delivered to %s", delivery.case_id, result.kind, self._name)
        if result.file:
            self._store.spool.drop_from_cache(result.file)
        if transaction_uid:
            self._request_commitment(transaction_uid, result)

    def _request_commitment(self, transaction_uid: str, result: Result) -> None:
        assert isinstance(self._sender, StoreSender)
        try:
            self._sender.request_commitment(commitment.request(transaction_uid, result))
        except (Unavailable, Rejected) as error:
            with self._store.db.write(durable=False) as session:
                if waiting := commitment.asked_by(session, transaction_uid):
                    commitment.failed(session, waiting, str(error))

    def _failed(self, delivery: Delivery, reason: str, delay: float) -> None:
        with self._store.db.write(durable=False) as session:
            if held := still_held(session, delivery):
                release(held, reason, delay)
            _attempted(session, delivery)
            health.failed(session, self._name, reason)
            if reason != delivery.error:  # Once for each cause, not for each retry.
                audit.record(
                    session,
                    audit.NODE,
                    "delivery failed",
                    delivery.case_id,
                    destination=self._name,
                    reason=reason,
                )


def _attempted(session: Session, delivery: Delivery) -> None:
    if delivery.study_key:
        notices.end_head_start(session, delivery.case_id)


@contextmanager
def delivering(settings: Settings, store: Store, leases: Leases) -> Iterator[Callable[[], None]]:
    """Run a courier for each destination, and yield a function that wakes them."""
    loops: list[Loop] = []

    def wake() -> None:
        for loop in loops:
            loop.wake()

    with ExitStack() as stack:
        on_report = partial(commitment.receive_report, db=store.db)
        for recipient in settings.recipients:
            sender = sender_for(recipient, settings, on_report)
            stack.callback(sender.close)
            courier = Courier(recipient, sender, store, leases, wake)
            name = f"delivery to {recipient.name}"
            loops.append(
                stack.enter_context(Loop(name, courier.deliver_next, settings.worker.sweep_seconds))
            )
        yield wake
