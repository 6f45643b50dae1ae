"""Keeping an older SQLite from its WAL-reset bug, which can corrupt the database.

A commit may end with a checkpoint, which SQLite runs after giving up its write lock. If another
connection's commit restarts the log just as that checkpoint begins, a later checkpoint skips pages.
So the bug cannot occur while a lock of our own spans each write together with its checkpoint. The
checkpoint of the last connection to close is safe, since it has the database to itself.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cxr_node.faults import Unavailable

AFFECTED = sqlite3.sqlite_version_info < (3, 51, 3)


@contextmanager
def sole_writer(database: str, seconds: float) -> Iterator[None]:
    """Wait up to `seconds` for every other process to finish its write, and keep them out."""
    with ExitStack() as stack:
        try:
            # Not the database itself: closing that would drop SQLite's own locks on it.
            lock = os.open(f"{database}-writer", os.O_RDONLY | os.O_CREAT, 0o644)
            stack.callback(os.close, lock)
            _acquire(lock, time.monotonic() + seconds)
        except OSError as error:
            raise Unavailable(f"database: {error.strerror}") from error
        yield


def _acquire(lock: int, deadline: float) -> None:
    while True:  # flock has no time-out, and the holder may be frozen.
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise Unavailable("database: database is locked") from None
            time.sleep(0.002)
