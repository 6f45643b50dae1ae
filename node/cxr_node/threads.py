"""Background threads that repeat one piece of work, when woken and at intervals."""

import logging
import threading
from collections.abc import Callable

from cxr_node.faults import Unavailable

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 5


def backoff(failures: int, longest: float) -> float:
    """Seconds to wait after this many failures in a row."""
    return min(0.25 * float(1 << min(failures, 20)), longest)


class Loop:
    """Calls `work` for as long as it returns true, then rests until woken or `interval` is over.

    A failure never ends the loop: it pauses it, for longer each time, and wake-ups do not cut
    the pause short.
    """

    def __init__(
        self, name: str, work: Callable[[], bool | None], interval: float, threads: int = 1
    ) -> None:
        self._name, self._work, self._interval = name, work, interval
        self._changed = threading.Condition()
        self._wakes = 0
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, name=name, daemon=True) for _ in range(threads)
        ]

    def __enter__(self) -> Loop:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Finish the work in hand and take no more."""
        self._stopping.set()
        with self._changed:
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def wake(self) -> None:
        """Have one resting thread look for work now."""
        with self._changed:
            self._wakes = min(self._wakes + 1, len(self._threads))
            self._changed.notify()

    def _run(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            try:
                busy = self._work()
            except Exception as error:
                if not isinstance(error, Unavailable):
                    log.exception("%s failed", self._name)
                elif failures % 60 == 0:
                    log.warning("%s is waiting: %s", self._name, error)
                failures += 1
                self._stopping.wait(backoff(failures, _LONGEST_PAUSE_SECONDS))
                continue
            failures = 0
            if not busy:
                self._rest()

    def _rest(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._wakes or self._stopping.is_set(), self._interval)
            self._wakes = max(self._wakes - 1, 0)
