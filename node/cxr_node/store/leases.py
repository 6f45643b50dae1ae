"""Leases on queued work. A holder renews its lease; when it dies the work falls due again."""

import faulthandler
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, cast

from sqlalchemy import Executable, bindparam, select, update
from sqlalchemy.orm import Session

from cxr_node.settings import WorkerSettings
from cxr_node.store.database import Database
from cxr_node.store.tables import Delivery, Job, Leased, now
from cxr_node.threads import Loop

log = logging.getLogger(__name__)

_STANDARD_ERROR = 2
_CLOCK_SKEW = timedelta(seconds=10)  # By which the hosts of one node may differ.


def still_held[Work: Leased](session: Session, work: Work) -> Work | None:
    """Lock and return the row, unless its lease ran out and someone else took it.

    Every outcome is committed under this check, which is why none can be committed twice.
    """
    table: Any = type(work)
    held: Work | None = session.scalar(_held(table), {"id": work.id, "lease": work.lease})
    return held


# Building a statement takes longer than running it, and these run several times for each study.
@cache
def _held(table: type[Leased]) -> Executable:
    same = table.id == bindparam("id"), table.lease == bindparam("lease")
    return select(table).where(*same).with_for_update()


@cache
def _looking_and_taking(
    table: Any, least_tried: bool, *columns: str
) -> tuple[Executable, Executable]:
    wanted = (getattr(table, name) == bindparam(f"wanted_{name}") for name in columns)
    due = select(table.id).where(
        table.due_at.is_not(None), table.due_at <= bindparam("by"), *wanted
    )
    if least_tried:
        due = due.order_by(table.attempts)
    first = due.order_by(table.priority, table.id).limit(1)
    taking = (
        update(table)
        .where(table.id == first.with_for_update(skip_locked=True).scalar_subquery())
        .values(lease=bindparam("holder"), due_at=bindparam("until"), attempts=table.attempts + 1)
        .returning(*table.__table__.c)
    )
    return first, taking


def release(work: Leased, error: str, delay: float) -> None:
    """Give up a locked row, which falls due again after this many seconds."""
    work.lease, work.error, work.due_at = None, error, now() + timedelta(seconds=delay)


class Leases:
    def __init__(self, db: Database, settings: WorkerSettings) -> None:
        self._db = db
        self._term = timedelta(seconds=settings.lease_seconds)
        self._limit = settings.step_limit_seconds
        self._held: dict[Leased, float] = {}
        self._lock = threading.Lock()
        self.renewal = Loop("lease renewal", self._renew, settings.lease_seconds / 4)

    @contextmanager
    def claim[Work: Leased](
        self, table: type[Work], *, overdue_by: float = 0, least_tried: bool = False, **wanted: str
    ) -> Iterator[Work | None]:
        """Hold the most urgent row that is due and has the `wanted` values, or yield None.

        Ask for the `least_tried` after a failure that may be a row's own. A few rows that always
        fail would otherwise take every turn, each falling due while the others are paused for.
        """
        work = self._take(table, overdue_by, least_tried, wanted)
        if work is None:
            yield None
            return
        with self._lock:
            self._held[work] = time.monotonic()
        try:
            yield work
        finally:
            with self._lock:
                del self._held[work]

    def _take[Work: Leased](
        self, table: type[Work], overdue_by: float, least_tried: bool, wanted: dict[str, str]
    ) -> Work | None:
        looking, taking = _looking_and_taking(cast(Any, table), least_tried, *wanted)
        values: dict[str, object] = {f"wanted_{name}": value for name, value in wanted.items()}
        values["by"] = now() - timedelta(seconds=overdue_by)
        with self._db.read() as session:  # An idle node then never takes the write lock.
            if session.connection().scalar(looking, values) is None:
                return None
        with self._db.write(durable=False) as session:
            values |= {"holder": uuid.uuid4().hex, "until": now() + self._term}
            row = session.connection().execute(taking, values).first()
        return table(**row._mapping) if row else None

    @contextmanager
    def watchdog(self) -> Iterator[None]:
        """End the process if work stays in hand past the limit, so that it counts as a crash.

        A thread stuck in native code cannot be stopped, and may hold the interpreter's lock.
        faulthandler's timer needs no such lock, and prints where each thread stands.
        """

        def restart_timer() -> None:
            left = self._limit - max(self._ages().values(), default=0)
            faulthandler.dump_traceback_later(max(left, 0.001), exit=True, file=_STANDARD_ERROR)

        restart_timer()
        try:
            with Loop("watchdog", restart_timer, self._limit / 10):
                yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _ages(self) -> dict[Leased, float]:
        with self._lock:
            return {work: time.monotonic() - since for work, since in self._held.items()}

    def _renew(self) -> None:
        for work, age in self._ages().items():
            if age > self._term.total_seconds() / 4:
                with self._db.write(durable=False) as session:
                    if held := still_held(session, work):
                        held.due_at = now() + self._term
        self._follow_the_clock()

    def _follow_the_clock(self) -> None:
        """Make work due now if it was scheduled before the clock was set back."""
        for table in (Job, Delivery):
            ahead = table.due_at.is_not(None), table.scheduled_at > now() + _CLOCK_SKEW
            with self._db.read() as session:
                if session.scalar(select(table.id).where(*ahead).limit(1)) is None:
                    continue
            log.warning("the clock has gone back, so waiting %s are due now", table.__tablename__)
            with self._db.write(durable=False) as session:
                session.execute(update(table).where(*ahead).values(due_at=now()))
