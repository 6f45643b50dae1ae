"""Letting an association's two threads sleep until there is work.

pynetdicom has each look for work every millisecond. That delays every message, and with a few
associations open it takes the interpreter's lock from analysis thousands of times a second.
"""

import select
import socket
import ssl
import threading
import weakref
from contextlib import suppress
from typing import Any

from pynetdicom import evt

_TIMER_SECONDS = 0.1  # Time-outs wake nobody, so they are still looked for.
_AWAITING_CLOSE = "Sta13"  # PS3.8 9.2.1


def wake_on_work(association: Any) -> None:
    """Call once the connection is open."""
    with suppress(OSError):  # With no descriptors to spare, the association still works.
        _Waker(association)  # It is kept by the hooks that it sets.


class _Waker(threading.Event):
    """Stands in for the checkpoint that the association's own thread passes on each round."""

    def __init__(self, association: Any) -> None:
        super().__init__()
        self.set()
        self._association, self._dul = association, association.dul
        self._received, self._ringing = threading.Event(), threading.Lock()
        self._heard, self._told = socket.socketpair()
        self._told.setblocking(False)
        self._hang_up = weakref.finalize(self, _close, self._heard, self._told)

        dul = self._dul
        self._read, self._queue = dul._is_transport_event, dul.send_pdu
        self._delay, dul._run_loop_delay = dul._run_loop_delay, 0
        dul._is_transport_event, dul.send_pdu = self._wait_then_read, self._queue_then_ring
        association._reactor_checkpoint = self
        association.bind(evt.EVT_CONN_CLOSE, self._closed)

    def wait(self, timeout: float | None = None) -> bool:
        self._received.clear()
        if self._hang_up.alive and not self._has_received():
            self._received.wait(_TIMER_SECONDS)
        return super().wait(timeout)

    def _has_received(self) -> bool:
        return not (self._association.dimse.msg_queue.empty() and self._dul.to_user_queue.empty())

    def _wait_then_read(self) -> bool:
        if self._has_received():
            self._received.set()
        dul, connection = self._dul, self._dul.socket.socket
        decrypted = isinstance(connection, ssl.SSLSocket) and connection.pending()
        closing = connection is None or dul.state_machine.current_state == _AWAITING_CLOSE
        if dul.event_queue.empty() and not (decrypted or closing):
            with suppress(OSError, ValueError):  # Closed meanwhile, as reading will find.
                watch = select.poll()
                for each in (connection, self._heard):
                    watch.register(each, select.POLLIN)
                if self._heard.fileno() in dict(watch.poll(_TIMER_SECONDS * 1000)):
                    self._heard.recv(4096)
        return bool(self._read())

    def _queue_then_ring(self, primitive: Any) -> None:
        self._queue(primitive)
        with self._ringing, suppress(OSError):  # If it is full it rings already.
            self._told.send(b"!")

    def _closed(self, _: evt.Event) -> None:
        self._dul._is_transport_event, self._dul._run_loop_delay = self._read, self._delay
        with self._ringing:
            self._hang_up()
        self._received.set()


def _close(*sockets: socket.socket) -> None:
    for each in sockets:
        each.close()
