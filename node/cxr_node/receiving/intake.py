"""The first step: make a received object durable, and queue it if it may be a frontal chest."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from pydicom import Dataset
from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from cxr_node.delivery import routing
from cxr_node.dicom.header import Header, read_dataset
from cxr_node.dicom.limits import MAX_OBJECT_BYTES
from cxr_node.dicom.selection import select as select_by_header
from cxr_node.dicom.sop_classes import IMAGE_CLASSES
from cxr_node.errors import Declined, NotForUs, Unreadable
from cxr_node.faults import Unavailable
from cxr_node.network.incoming import IncomingObject
from cxr_node.settings import Settings
from cxr_node.status import Status
from cxr_node.store import Store, audit, integrity
from cxr_node.store.tables import BackfillStudy, Case, Job, Priority, now

log = logging.getLogger(__name__)

_LONGEST_TEXT = 256  # Several times what DICOM allows, and within what an index can hold.


class Intake:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._reserve = settings.listener.min_free_mb << 20

    def accept(
        self, incoming: IncomingObject, caller: str, called: str, sop_class: str, sop_instance: str
    ) -> Case:
        """Return the object's case once it is durable, or raise Unavailable."""
        try:
            case = self._accept(incoming, caller, called, sop_class, sop_instance)
        except Exception as error:
            cause = error if isinstance(error, Unavailable) else type(error).__name__
            self._store.intake_failures.failed(f"images are being refused: {cause}")
            raise
        self._store.intake_failures.succeeded()
        return case

    def _accept(
        self, incoming: IncomingObject, caller: str, called: str, sop_class: str, sop_instance: str
    ) -> Case:
        image = None
        try:
            case = _describe(incoming, sop_class, sop_instance)
            case.backfilled = called == self._settings.backfill.ae_title and self._asked_for(case)
            if case.status is Status.QUEUED:
                image = self._keep(incoming)
        except OSError as error:
            raise Unavailable(f"spool: {error.strerror}") from error
        finally:
            if image is None:
                incoming.discard()
        case.caller, case.image = caller, image
        case.receive_seconds = time.perf_counter() - incoming.started
        try:
            self._add(case, incoming)
        except IntegrityError:
            return self._repeat(case, incoming)
        log.info("case %d from %s: %s", case.id, caller, case.reason or case.status)
        return case

    def _asked_for(self, case: Case) -> bool:
        """The called title alone is not trusted: a forwarding rule may name it by mistake."""
        study = select(BackfillStudy.study_uid).filter_by(study_uid=case.study_uid)
        with self._store.db.read() as session:
            return session.scalar(study.limit(1)) is not None

    def _keep(self, incoming: IncomingObject) -> str:
        if incoming.error:
            raise incoming.error
        # The reserve leaves room for the results and rows of what has been accepted already.
        if self._store.spool.free_bytes() < self._reserve:
            raise Unavailable("spool: free space is below listener.min_free_mb")
        assert incoming.file
        incoming.file.commit()
        return incoming.file.name

    @contextmanager
    def _recording(self, incoming: IncomingObject) -> Iterator[Session]:
        """A transaction that may name the file. Senders retry, so an outage must keep no copy."""
        committing = False
        try:
            with self._store.db.write() as session:
                yield session
                committing = True
        except Unavailable:
            if not committing:  # A commit that got no answer may yet have gone through.
                incoming.discard()
            raise

    def _add(self, case: Case, incoming: IncomingObject) -> None:
        priority = Priority.BACKGROUND if case.backfilled else Priority.ROUTINE
        action = "backfilled" if case.backfilled else "received"
        with self._recording(incoming) as session:
            session.add(Job(case=case, priority=priority) if case.status is Status.QUEUED else case)
            session.flush()
            audit.record(session, case.caller, action, case.id, status=case.status)

    def _repeat(self, repeat: Case, incoming: IncomingObject) -> Case:
        same = select(Case).filter_by(
            sop_instance_uid=repeat.sop_instance_uid, content_hash=repeat.content_hash
        )
        try:  # Before the transaction, where reading a file would hold up every writer.
            with self._store.db.read() as session:
                case = session.scalars(same).one()
            intact = not repeat.image or integrity.image_is_intact(self._store, case)
        except Unavailable:
            incoming.discard()
            raise
        damaged = None if intact else case.image
        with self._recording(incoming) as session:
            case = session.scalars(same.with_for_update()).one()
            if damaged and case.image == damaged:
                case.image = repeat.image  # Success promises that we hold it, so mend the loss.
                waiting = update(Job).filter_by(case_id=case.id, lease=None)
                session.execute(waiting.values(due_at=now(), error=None))
            callers = routing.live_callers(repeat)
            routing.came_again(session, self._settings, case, callers, repeat.image)
            audit.record(session, repeat.caller, "received again", case.id, live=bool(callers))
        if case.image != repeat.image:
            incoming.discard()
        elif damaged:
            log.warning("case %d: its damaged image is replaced", case.id)
            with suppress(OSError):  # Else retention removes it.
                self._store.spool.remove(damaged)
        log.info("case %d from %s: received again", case.id, repeat.caller)
        return case


def _describe(incoming: IncomingObject, sop_class: str, sop_instance: str) -> Case:
    dataset = _header_of(incoming)
    fields = asdict(Header.of(dataset or Dataset()))
    case = Case(
        **{
            name: value[:_LONGEST_TEXT] if isinstance(value, str) else value
            for name, value in fields.items()
            if hasattr(Case, name)
        },
        content_hash=incoming.content_hash,
        status=Status.QUEUED,
    )
    case.sop_class_uid = case.sop_class_uid or sop_class
    case.sop_instance_uid = case.sop_instance_uid or sop_instance
    if reason := _reason_to_ignore(dataset, sop_class):
        case.status, case.reason = Status.IGNORED, reason
    elif incoming.size > MAX_OBJECT_BYTES:
        case.status, case.reason = Status.REFUSED, f"larger than {MAX_OBJECT_BYTES >> 20} MiB"
    elif incoming.size == 0 and not incoming.error:
        case.status, case.reason = Status.REFUSED, "the data set is empty"
    if case.status is not Status.QUEUED:
        case.finished_at = now()
    return case


def _header_of(incoming: IncomingObject) -> Dataset | None:
    if incoming.file:
        incoming.file.flush()
    source = incoming.file.path if incoming.file else incoming.preamble + incoming.getvalue()
    try:
        return read_dataset(source, pixels=False)
    except Unreadable:
        return None  # Still kept if it is an image: analysis says what is wrong with it.


def _reason_to_ignore(dataset: Dataset | None, sop_class: str) -> str | None:
    try:
        if dataset:
            select_by_header(dataset)
    except NotForUs as reason:
        return str(reason)
    except Declined, Unreadable:
        pass  # That calls for a report, which analysis builds.
    return None if sop_class in IMAGE_CLASSES else "not a radiograph"
