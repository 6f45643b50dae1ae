"""Emptying the outbox. Each destination has its own courier, so that a dead one delays no other."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from sqlalchemy import update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from cxr_node.delivery.cstore import StoreSender
from cxr_node.delivery.sender import Rejected, Sender
from cxr_node.faults import Unavailable
from cxr_node.settings import Settings
from cxr_node.store import Store, audit
from cxr_node.store.leases import Leases, release, still_held
from cxr_node.store.tables import Delivery, DestinationHealth, Result, now
from cxr_node.threads import Loop, backoff

log = logging.getLogger(__name__)

_LINGER_SECONDS = 3  # An open association spares the next result a handshake, but polls.
_LONGEST_RETRY_SECONDS = 10
_LONGEST_RETRY_IF_REJECTED_SECONDS = 900


class Courier:
    def __init__(self, name: str, sender: Sender, store: Store, leases: Leases) -> None:
        self._name, self._sender, self._store, self._leases = name, sender, store, leases
        self._last_used = 0.0

    def deliver_next(self) -> bool:
        """Deliver the most urgent result that is due. Return whether there was one."""
        with self._leases.claim(Delivery, Delivery.destination == self._name) as delivery:
            if delivery is None:
                if time.monotonic() - self._last_used > _LINGER_SECONDS:
                    self._sender.close()
                return False
            self._deliver(delivery)
            self._last_used = time.monotonic()
            return True

    def _deliver(self, delivery: Delivery) -> None:
        with self._store.db.read() as session:
            result = session.get_one(Result, delivery.result_id)
        started = time.perf_counter()
        # While the peer is down the order stands, so that flagged results go first afterwards.
        delay = 0.0
        try:
            self._sender.connect()
            # From here on this object may be the cause, so it steps aside for the others.
            delay = backoff(delivery.attempts, _LONGEST_RETRY_SECONDS)
            if result.file is None or not self._store.spool.path(result.file).exists():
                raise Rejected("the result's file is missing from the spool")
            self._sender.send(self._store.spool.path(result.file))
        except Unavailable as error:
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
            self._delivered(delivery, result, time.perf_counter() - started)

    def _delivered(self, delivery: Delivery, result: Result, seconds: float) -> None:
        with self._store.db.write() as session:
            if held := still_held(session, delivery):
                held.due_at = held.lease = held.error = None
                held.delivered_at, held.send_seconds = now(), seconds
            session.execute(
                update(DestinationHealth)
                .where(DestinationHealth.name == self._name, DestinationHealth.error.is_not(None))
                .values(failing_since=None, error=None)
            )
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

    def _failed(self, delivery: Delivery, reason: str, delay: float) -> None:
        with self._store.db.write(durable=False) as session:
            if held := still_held(session, delivery):
                release(held, reason, delay)
            health = self._health(session)
            health.failures += 1
            health.failing_since, health.error = health.failing_since or now(), reason
            if reason != delivery.error:  # Once for each cause, not for each retry.
                audit.record(
                    session,
                    audit.NODE,
                    "delivery failed",
                    delivery.case_id,
                    destination=self._name,
                    reason=reason,
                )

    def _health(self, session: Session) -> DestinationHealth:
        if health := session.get(DestinationHealth, self._name, with_for_update=True):
            return health
        try:
            with session.begin_nested():
                session.add(DestinationHealth(name=self._name))
        except IntegrityError:
            pass  # Another worker's courier was first.
        return session.get_one(DestinationHealth, self._name, with_for_update=True)


@contextmanager
def delivering(settings: Settings, store: Store, leases: Leases) -> Iterator[Callable[[], None]]:
    """Run a courier for each destination, and yield a function that wakes them."""
    loops: list[Loop] = []

    def wake() -> None:
        for loop in loops:
            loop.wake()

    with ExitStack() as stack:
        for destination in settings.destinations:
            sender = StoreSender(destination, settings.listener.ae_title)
            stack.callback(sender.close)
            courier = Courier(destination.name, sender, store, leases)
            name = f"delivery to {destination.name}"
            loops.append(
                stack.enter_context(Loop(name, courier.deliver_next, settings.worker.sweep_seconds))
            )
        yield wake
