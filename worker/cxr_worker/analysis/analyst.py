"""Taking queued cases, and seeing each attempt through to an outcome or a retry."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from sqlalchemy.exc import IntegrityError

from cxr_node.delivery import routing
from cxr_node.errors import Unreadable
from cxr_node.faults import Unavailable
from cxr_node.pixels import open_image
from cxr_node.settings import Settings
from cxr_node.status import Status
from cxr_node.store import Store, integrity, policies
from cxr_node.store.leases import Leases
from cxr_node.store.tables import Case, Job, Policy
from cxr_worker.analysis import quarantine, repeats
from cxr_worker.analysis.attempts import Attempts
from cxr_worker.analysis.dispatch import Dispatch, prepare, rebuild
from cxr_worker.analysis.outcome import Outcome, analyse
from cxr_worker.analysis.recording import Analysis, LeaseLost, record_analysis, record_rebuild
from cxr_worker.inference.readers import Readers

log = logging.getLogger(__name__)

_LONGEST_WAIT_IF_DAMAGED_SECONDS = 60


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
        self._attempts = Attempts(store.db)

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
            self._work(job)
        except LeaseLost:
            log.warning("case %d: another worker took it over", job.case_id)
        except quarantine.DecoderCrash as error:
            self._attempts.fail(job, str(error))
        except Unavailable as error:
            self._attempts.postpone(job, str(error))
            raise
        except OSError as error:
            self._spool_failed = True
            self._attempts.postpone(job, f"spool: {error.strerror}")
            raise Unavailable(f"spool: {error.strerror}") from error
        except IntegrityError:  # The next attempt will find the original.
            self._attempts.postpone(job, "a copy of it was being analysed")
        except Exception as error:
            log.exception("case %d: analysis failed", job.case_id)
            self._attempts.fail(job, f"internal error ({type(error).__name__})")

    def _work(self, job: Job) -> None:
        started = time.perf_counter()
        with self._store.db.read() as session:
            case = session.get_one(Case, job.case_id)
            earlier = session.get(Policy, case.policy_id) if job.rebuild else None
            policy = earlier or policies.current(session)
        if not integrity.image_is_intact(self._store, case):
            # No report either: it would take its patient from a header that may be damaged.
            if job.error != integrity.DAMAGED_IMAGE:
                log.warning("case %d: %s", case.id, integrity.DAMAGED_IMAGE)
            self._attempts.postpone(job, integrity.DAMAGED_IMAGE, _LONGEST_WAIT_IF_DAMAGED_SECONDS)
            return
        outcome = self._outcome(job, case, policy)
        if job.rebuild:
            rebuilt = rebuild(self._store, case, policy, outcome) if self._may_build(job) else {}
            record_rebuild(self._settings, self._store, job, policy, outcome, rebuilt)
        else:
            analysis = self._analysis(job, case, policy, outcome, started)
            record_analysis(self._settings, self._store, job, analysis)
        self._wake_couriers()
        self._attempts.forget(job)

    def _outcome(self, job: Job, case: Case, policy: Policy) -> Outcome:
        path, failures = self._store.spool.path(case.image or ""), self._attempts.failures(job)
        seconds = self._settings.worker.step_limit_seconds / 2
        return quarantine.outcome_if_unsafe(job, case, path, failures, seconds) or analyse(
            lambda: open_image(path), self._readers.get(policy.model_version), policy.thresholds
        )

    def _may_build(self, job: Job) -> bool:
        """Past the last failure, building the report may itself be what kills the worker."""
        return self._attempts.failures(job) <= quarantine.MOST_FAILURES

    def _analysis(
        self, job: Job, case: Case, policy: Policy, outcome: Outcome, started: float
    ) -> Analysis:
        digest = repeats.picture_hash(case, outcome)
        seconds = self._settings.worker.step_limit_seconds / 3
        if original_id := repeats.original_of(self._store, case, outcome, digest, seconds):
            outcome = Outcome(Status.IGNORED, f"the same image as case {original_id}")
        dispatch = Dispatch(routing.live_callers(case))
        try:
            if self._may_build(job):
                dispatch = prepare(self._settings, self._store, job, case, policy, outcome)
        except Unreadable as reason:
            status = Status.FAILED if outcome.reading else outcome.status
            outcome = replace(
                outcome, status=status, reason=f"{reason}; nothing sent", reading=None
            )
        seconds = time.perf_counter() - started
        return Analysis(policy, outcome, digest, original_id, dispatch, seconds)
