"""The second step: take a queued case, analyse it, and commit its outcome with its deliveries."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from sqlalchemy.exc import IntegrityError

from cxr_node.delivery import routing
from cxr_node.errors import Unreadable
from cxr_node.faults import Unavailable
from cxr_node.pixels import open_image
from cxr_node.settings import Settings
from cxr_node.status import Status
from cxr_node.store import Store, audit, policies
from cxr_node.store.leases import Leases, release, still_held
from cxr_node.store.tables import Case, Job, Policy
from cxr_node.threads import backoff
from cxr_worker.analysis import case_records, twins
from cxr_worker.analysis.dispatch import Dispatch, is_unchanged, prepare
from cxr_worker.analysis.outcome import Outcome, analyse
from cxr_worker.analysis.trial import decodes_safely
from cxr_worker.inference.readers import Readers
from cxr_worker.versions.registry import thresholds_of

log = logging.getLogger(__name__)

# A strike is an attempt that ended with no outcome and no excuse. Since a crash also strikes the
# images that were in hand beside the culprit, one that decodes safely is given more of them.
_STRIKES_FOR_A_DECODER_CRASH = 3
_STRIKES = 8
_LONGEST_WAIT_SECONDS = 5


class Analyst:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        leases: Leases,
        readers: Readers,
        wake_couriers: Callable[[], None],
    ) -> None:
        self._settings, self._store, self._leases = settings, store, leases
        self._readers, self._wake_couriers = readers, wake_couriers
        self._slots = threading.Semaphore(settings.worker.threads)
        self._stopping = self._spool_failed = False
        self._unrecorded_waits: Counter[int] = Counter()

    def analyse_next(self, overdue_by: float = 0) -> bool:
        """Analyse the most urgent case that is due. Return whether there was one."""
        with self._slots:
            if self._stopping:
                return False
            least_tried, self._spool_failed = self._spool_failed, False
            with self._leases.claim(Job, overdue_by=overdue_by, least_tried=least_tried) as job:
                if job is not None:
                    self._attempt(job)
                return job is not None

    def stop(self) -> None:
        """Take no more cases, and wait for those in hand."""
        self._stopping = True
        threads = self._settings.worker.threads
        for _ in range(threads):
            self._slots.acquire()
        self._slots.release(threads)

    def _attempt(self, job: Job) -> None:
        try:
            self._analyse(job)
        except Unavailable as error:
            self._excuse(job, str(error))
            raise
        except OSError as error:
            self._spool_failed = True
            self._excuse(job, f"spool: {error.strerror}")
            raise Unavailable(f"spool: {error.strerror}") from error
        except IntegrityError:
            self._excuse(job, "its twin was being analysed")  # The next attempt will find the twin.
        except Exception as error:
            log.exception("case %d: analysis failed", job.case_id)
            self._strike(job, f"internal error ({type(error).__name__})")

    def _analyse(self, job: Job) -> None:
        started = time.perf_counter()
        with self._store.db.read() as session:
            case, policy = session.get_one(Case, job.case_id), policies.current(session)
        path = self._store.spool.path(case.image or "")
        path.stat()  # A file that is not there is a fault of the storage, not of the image.
        strikes = job.attempts - 1 - job.waits - self._unrecorded_waits[job.id]
        if strikes >= _STRIKES:
            outcome = Outcome(Status.QUARANTINED, job.error or "analysis kept being interrupted")
        elif strikes and not decodes_safely(path, self._settings.worker.step_limit_seconds / 2):
            outcome = Outcome(Status.QUARANTINED, "the image crashes or hangs its decoder")
            if strikes + 1 < _STRIKES_FOR_A_DECODER_CRASH:
                self._strike(job, outcome.reason or "")
                return
        elif job.served is not None and case.status is Status.QUARANTINED:
            outcome = Outcome(case.status, case.reason)  # A new caller is told, at no new risk.
        else:
            reader = self._readers.get(policy.model_version)
            outcome = analyse(lambda: open_image(path), reader, thresholds_of(policy))

        picture_hash = twins.picture_hash(case, outcome)
        if twin := twins.twin_of(self._store, case, picture_hash):
            outcome = Outcome(Status.IGNORED, f"the same image as case {twin}")
        dispatch = Dispatch(routing.live_callers(case))
        # Past the last strike, building the report may itself be what kills the worker.
        if strikes <= _STRIKES:
            try:
                dispatch = prepare(self._settings, self._store, job, case, policy, outcome)
            except Unreadable as reason:
                status = Status.FAILED if outcome.reading else outcome.status
                outcome = replace(
                    outcome, status=status, reason=f"{reason}; nothing sent", reading=None
                )
        self._commit(job, policy, outcome, picture_hash, twin, dispatch, started)

    def _commit(
        self,
        job: Job,
        policy: Policy,
        outcome: Outcome,
        picture_hash: str,
        twin: int | None,
        dispatch: Dispatch,
        started: float,
    ) -> None:
        with self._store.db.write() as session:
            # The case before its job, as in intake, where a repeat may be adding a caller.
            case, unwanted = session.get_one(Case, job.case_id, with_for_update=True), None
            held = still_held(session, job)
            if held is None:
                log.warning("case %d: another worker took it over", job.case_id)
                return
            session.delete(held)
            unchanged = is_unchanged(job, case, policy, outcome)
            if not unchanged:
                case_records.apply(session, case, outcome, policy)
                case.analyse_seconds = time.perf_counter() - started
            heir = None
            if outcome.status is not Status.IGNORED:
                case.picture_hash = picture_hash
                dispatch.post(session, case)
                routing.follow_up(session, self._settings, case, dispatch.callers)
            else:
                spare = case.image if case.label is None else None
                if spare:
                    case.image, unwanted = None, spare
                if twin:  # It is due whatever this copy's callers are.
                    heir = session.get_one(Case, twin, with_for_update=True)
                    callers = routing.live_callers(case)
                    if routing.came_again(session, self._settings, heir, callers, spare):
                        unwanted = None
            action = "routed again" if unchanged else outcome.status
            audit.record(session, audit.NODE, action, case.id, **case_records.summary(case))
            if heir:
                audit.record(session, case.caller, "received again", heir.id, as_case=case.id)
        self._wake_couriers()
        self._unrecorded_waits.pop(job.id, None)
        if unwanted:
            self._store.spool.remove(unwanted)
        elif case.image:
            self._store.spool.set_aside(case.image)
        log.info(
            "case %d: %s", case.id, outcome.status + (f" ({case.reason})" if case.reason else "")
        )

    def _strike(self, job: Job, reason: str) -> None:
        with self._store.db.write(durable=False) as session:
            if held := still_held(session, job):
                release(held, reason, delay=0.5)

    def _excuse(self, job: Job, reason: str) -> None:
        self._unrecorded_waits[job.id] += 1  # In case it is the database that is unavailable.
        with self._store.db.write(durable=False) as session:
            if held := still_held(session, job):
                held.waits += self._unrecorded_waits[job.id]
                release(held, reason, backoff(held.waits, _LONGEST_WAIT_SECONDS))
        del self._unrecorded_waits[job.id]
