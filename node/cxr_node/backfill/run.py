"""One run of a backfill: study by study, at a set pace, and only when live work leaves room."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta

from pydicom import Dataset
from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from cxr_node.backfill.query import Pacs
from cxr_node.dicom.attributes import text
from cxr_node.faults import SetupError, Unavailable
from cxr_node.settings import Settings
from cxr_node.settings.destinations import DicomPeer
from cxr_node.store import Store, audit
from cxr_node.store.tables import BackfillStudy, Case, Job, Priority, now

log = logging.getLogger(__name__)

_FAILURES_IN_A_ROW = 5  # More than this is not the fault of the studies.
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 30
_ARRIVAL_SECONDS = 60


@dataclass(frozen=True)
class Request:
    """What a run is asked to fetch."""

    first: date
    last: date
    description: str = ""  # A pattern for Study Description, which the PACS matches.
    limit: int | None = None
    dry_run: bool = False
    again: bool = False  # Also the studies that an earlier run finished.


@dataclass
class Tally:
    """What a run has done, in studies unless a name says otherwise."""

    fetched: int = 0
    images: int = 0
    done_before: int = 0
    not_chests: int = 0
    failed: int = 0
    incomplete_days: int = 0


def source_named(settings: Settings, name: str | None) -> DicomPeer:
    """The archive to query: the destination of this name, or else the only choice."""
    if name is None and settings.backfill.source:
        return settings.backfill.source
    found = [each for each in settings.destinations if name in (None, each.name)]
    if len(found) != 1:
        names = ", ".join(each.name for each in settings.destinations) or "there are none"
        raise SetupError(f"set [backfill.source], or name one of the [[destinations]] ({names})")
    return found[0]


class Backfill:
    """One run. Its `tally` can be read even after it fails."""

    def __init__(
        self, settings: Settings, store: Store, source: DicomPeer, request: Request
    ) -> None:
        self._settings, self._store, self._request = settings.backfill, store, request
        self._source, self._pacs = source.ae_title, Pacs(source, settings.backfill)
        self._next_turn = 0.0
        self._failures = 0
        self.tally = Tally()

    def run(self, actor: str, progress: Callable[[int, int], None]) -> None:
        """Go through the days, calling `progress` with how many are done and how many there are."""
        request = self._request
        days = (request.last - request.first).days + 1
        with self._store.db.write() as session:
            audit.record(session, actor, "backfill started", source=self._source, **vars(request))
        try:
            for done in range(days):
                progress(done, days)
                if self._has_enough():
                    break
                self._day(request.first + timedelta(days=done))
        finally:
            self._pacs.hang_up()

    def _has_enough(self) -> bool:
        return self._request.limit is not None and self.tally.fetched >= self._request.limit

    def _day(self, day: date) -> None:
        self._wait_for_turn()
        found = self._pacs.studies_on(day, self._request.description)
        if found.trouble:
            self.tally.incomplete_days += 1
            log.warning("%s may be incomplete: %s", day, found.trouble)
        for study in found.studies:
            if self._has_enough():
                return
            try:
                self._study(study)
            except Unavailable as error:
                log.warning("a study of %s was not fetched: %s", day, error)
                self.tally.failed += 1
                self._failures += 1
                if self._failures >= _FAILURES_IN_A_ROW:
                    raise

    def _study(self, study: Dataset) -> None:
        key = (text(study, "StudyInstanceUID"), self._source)
        with self._store.db.read() as session:
            known = session.get(BackfillStudy, key)
        if known and known.finished_at and not self._request.again:
            self.tally.done_before += 1
            return
        self._wait_for_turn()
        series = self._pacs.chest_series(study)
        if not self._request.dry_run:
            if series:
                self._fetch(key[0], series)
            self._record(key[0], finished=True)
        self.tally.fetched += bool(series)
        self.tally.not_chests += not series

    def _fetch(self, study_uid: str, series: list[str]) -> None:
        self._wait_for_room()
        self._record(study_uid, finished=False)
        images = sum(self._pacs.move(study_uid, series_uid) for series_uid in series)
        self._wait_for_arrival(study_uid)
        self.tally.images += images
        self._failures = 0

    def _wait_for_arrival(self, study_uid: str) -> None:
        """Some archives answer a move at once, and send from a queue."""
        deadline = time.monotonic() + min(self._settings.timeout_seconds, _ARRIVAL_SECONDS)
        while time.monotonic() < deadline:
            with self._store.db.read() as session:
                if session.scalar(select(Case.id).filter_by(study_uid=study_uid).limit(1)):
                    return
            self._pause(_POLL_SECONDS)
        raise Unavailable(
            "the PACS reported a move, but nothing arrived; "
            f"does it send {self._settings.ae_title} to this node?"
        )

    def _record(self, study_uid: str, finished: bool) -> None:
        row = BackfillStudy(study_uid=study_uid, source=self._source)
        row.finished_at = now() if finished else None
        try:
            with self._store.db.write() as session:
                session.merge(row)
        except IntegrityError:
            pass  # Another run has the same study, and a repeat does no harm.

    def _wait_for_turn(self) -> None:
        self._pause(self._next_turn - time.monotonic())
        self._next_turn = time.monotonic() + 60 / self._settings.studies_per_minute

    def _wait_for_room(self) -> None:
        if self._store.spool.free_bytes() < self._settings.min_free_mb << 20:
            raise SetupError("free space is below backfill.min_free_mb; the rest is for live work")
        waiting = select(
            func.count(Job.id), func.count().filter(Job.priority < Priority.BACKGROUND)
        )
        tell_at: float | None = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with self._store.db.read() as session:
                queued, live = session.execute(waiting).one()
            if not live and queued < self._settings.max_queued:
                return
            if tell_at and time.monotonic() > tell_at:
                log.info("waiting for a worker to analyse %d images first", queued)
                tell_at = None
            self._pause(_POLL_SECONDS)

    def _pause(self, seconds: float) -> None:
        if seconds > 0:
            self._pacs.hang_up()  # A PACS has few slots for associations.
            time.sleep(seconds)
