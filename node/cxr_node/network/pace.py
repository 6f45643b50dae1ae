"""Bounds on slow peers. A socket's own time-out starts afresh with each byte, so it is none."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

SLOWEST_BYTES_A_SECOND = 4096


class Pace:
    """Lets a transfer of any size go on for as long as it keeps up a modest rate."""

    def __init__(self, patience: float) -> None:
        self._patience, self._behind = patience, 0.0

    def keep(self, count: int, seconds: float) -> None:
        """Count bytes that took this long. Raise TimeoutError once the peer is too far behind."""
        # Never below zero: a fast start earns no right to stall later.
        self._behind = max(self._behind + seconds - count / SLOWEST_BYTES_A_SECOND, 0)
        if self._behind > self._patience:
            raise TimeoutError("timed out")


class PacedSocket:
    """A socket whose reads and writes keep a Pace. Only time spent in them counts."""

    def __init__(self, connection: socket.socket, patience: float) -> None:
        self._connection, self._pace = connection, Pace(patience)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def recv_into(self, buffer: Any) -> int:
        """Read as the socket does."""
        return self._paced(self._connection.recv_into, buffer)

    def send(self, data: Any) -> int:
        """Write as the socket does."""
        return self._paced(self._connection.send, data)

    def _paced(self, transfer: Callable[[Any], int], buffer: Any) -> int:
        started = time.monotonic()
        count = transfer(buffer)
        self._pace.keep(count, time.monotonic() - started)
        return count


def cut(connection: socket.socket) -> None:
    """End a connection from another thread, which frees whoever is reading or writing it."""
    with suppress(OSError):  # SSLSocket's own shutdown would pull TLS from under the reader.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


@contextmanager
def within(seconds: float, connection: socket.socket) -> Iterator[None]:
    """Cut the connection and raise TimeoutError if the block takes longer than this."""
    timer, started = threading.Timer(seconds, cut, [connection]), time.monotonic()
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if time.monotonic() - started >= seconds:  # What was read may have been cut short.
            raise TimeoutError
