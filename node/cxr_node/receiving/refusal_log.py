"""Logging and counting refused and aborted associations, at a rate that no flood can raise."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.exc import IntegrityError

from cxr_node.faults import Unavailable
from cxr_node.store import refusals
from cxr_node.store.database import Database
from cxr_node.store.refusals import Refusal
from cxr_node.threads import Loop

log = logging.getLogger(__name__)

_SAVE_SECONDS = 1
_MOST_UNSAVED = 50
_LINES_A_MINUTE, _REPEATS_A_MINUTE = 60, 5


@contextmanager
def recording_refusals(db: Database) -> Iterator[Callable[[Refusal], None]]:
    """Yield a function that any thread may call, and that never waits for the database."""
    record = _RefusalLog(db)
    try:
        with Loop("counting of refused associations", record.save, _SAVE_SECONDS):
            yield record.note
    finally:
        with suppress(Unavailable):
            record.save()


class _RefusalLog:
    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self._unsaved, self._logged = Counter[Refusal](), Counter[Refusal]()
        self._unlogged, self._minute_began = 0, time.monotonic()

    def note(self, refusal: Refusal) -> None:
        with self._lock:
            has_room = refusal in self._unsaved or len(self._unsaved) < _MOST_UNSAVED
            self._unsaved[refusal if has_room else Refusal(refusal.outcome)] += 1
            if (
                self._logged[refusal] >= _REPEATS_A_MINUTE
                or self._logged.total() >= _LINES_A_MINUTE
            ):
                self._unlogged += 1
                return
            self._logged[refusal] += 1
        caller = repr(refusal.caller) if refusal.caller else "a caller"
        outcome, _, address, reason = refusal
        log.warning("%s an association from %s at %s: %s", outcome, caller, address, reason)

    def save(self) -> None:
        with self._lock:
            counts = self._unsaved.copy()
            if time.monotonic() - self._minute_began >= 60:
                if self._unlogged:
                    log.warning("%d more associations were refused or aborted", self._unlogged)
                self._logged.clear()
                self._unlogged, self._minute_began = 0, time.monotonic()
        if counts:
            with suppress(
                IntegrityError
            ):  # Another listener made the row. The next turn adds to it.
                with self._db.write(durable=False) as session:
                    refusals.add(session, counts)
                with self._lock:
                    self._unsaved -= counts
