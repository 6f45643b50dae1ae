"""Starting a runner process whenever a model job is waiting and none is at work."""

import fcntl
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_node.threads import Loop
from cxr_worker.jobs import model_jobs
from cxr_worker.versions.retraining import work_folder

_INTERVAL_SECONDS = 5


@contextmanager
def sole_runner(settings: Settings) -> Iterator[bool]:
    """Yield whether this process holds the right to run jobs, which ends when it dies."""
    with (work_folder(settings) / "runner.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = True
        except BlockingIOError:
            held = False
        yield held


class Supervisor:
    """Enter `loop` to start it. A runner outlives it, unless `interrupt` is called."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._runner: subprocess.Popen[bytes] | None = None
        self.loop = Loop("model jobs", self._start_if_needed, _INTERVAL_SECONDS)

    def interrupt(self) -> None:
        """Put the job in hand back in the queue, to be resumed."""
        if self._runner:
            self._runner.terminate()
            self._runner.wait()

    def _start_if_needed(self) -> None:
        if self._runner and self._runner.poll() is None:
            return
        with self._store.db.read() as session:
            if not model_jobs.unfinished(session):
                return
        with sole_runner(self._settings) as free:
            if not free:
                return
        # Its own group spares it a Ctrl-C. Its own session would also undo its low priority,
        # since Linux shares the processor between sessions first.
        command = [sys.executable, "-P", "-m", "cxr_worker.jobs.runner"]
        self._runner = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
        assert self._runner.stdin
        with self._runner.stdin as pipe:  # Settings hold passwords, so not as an argument.
            pickle.dump(self._settings, pipe)
