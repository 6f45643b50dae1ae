"""Counting a job's attempts, so that an image which kills the worker ends in quarantine."""

from collections import Counter

from cxr_node.store.database import Database
from cxr_node.store.leases import release, still_held
from cxr_node.store.tables import Job
from cxr_node.threads import backoff

_RETRY_SECONDS = 0.5


class Attempts:
    """An attempt is counted before it starts, and is a failure unless it is postponed."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._unrecorded_waits: Counter[int] = Counter()  # While the database is unavailable.

    def failures(self, job: Job) -> int:
        """How many attempts before this one ended in a crash or an error."""
        return job.attempts - 1 - job.waits - self._unrecorded_waits[job.id]

    def fail(self, job: Job, reason: str) -> None:
        """End an attempt in a way that counts against the image."""
        with self._db.write(durable=False) as session:
            if held := still_held(session, job):
                release(held, reason, _RETRY_SECONDS)

    def postpone(self, job: Job, reason: str, longest_seconds: float = 5) -> None:
        """End an attempt that failed through no fault of the image."""
        self._unrecorded_waits[job.id] += 1
        with self._db.write(durable=False) as session:
            if held := still_held(session, job):
                held.waits += self._unrecorded_waits[job.id]
                release(held, reason, backoff(held.waits, longest_seconds))
        self.forget(job)

    def forget(self, job: Job) -> None:
        """Drop what is remembered of a job."""
        self._unrecorded_waits.pop(job.id, None)
