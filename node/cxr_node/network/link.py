"""A TCP or TLS connection that carries one request and its answer, within a deadline."""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cxr_node.faults import Unavailable
from cxr_node.network import tls
from cxr_node.settings.destinations import Peer


class Link:
    """Nothing is kept open, so no firewall can drop it unseen and no late answer can be misread."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._context = tls.client_context(peer.encryption) if peer.encryption else None
        self._socket: socket.socket | None = None

    def open(self) -> socket.socket:
        if self._socket is None:
            try:
                self._socket = self._connect()
            except ssl.SSLError as error:
                raise Unavailable(tls.describe(error)) from error
            except OSError as error:
                cause = error.strerror or "timed out"
                raise Unavailable(f"cannot reach {self._peer.address}: {cause}") from error
        return self._socket

    @contextmanager
    def exchange(self) -> Iterator[socket.socket]:
        """A socket's own time-out starts afresh with each byte, so a timer bounds the whole."""
        connection, overdue = self.open(), threading.Event()
        timer = threading.Timer(self._peer.timeout_seconds, _cut, (connection, overdue))
        timer.daemon = True
        timer.start()
        try:
            yield connection
            if overdue.is_set():  # What was read may have been cut short.
                raise TimeoutError
        except OSError as error:
            if overdue.is_set() or isinstance(error, TimeoutError):
                raise Unavailable(f"no answer in {self._peer.timeout_seconds:g} s") from error
            if isinstance(error, ssl.SSLError):
                raise Unavailable(tls.describe(error)) from error
            raise Unavailable("closed the connection without a valid answer") from error
        finally:
            timer.cancel()
            timer.join()
            self.close()

    def close(self) -> None:
        connection, self._socket = self._socket, None
        if connection:
            connection.close()

    def _connect(self) -> socket.socket:
        peer = self._peer
        connection = socket.create_connection(peer.endpoint, peer.timeout_seconds)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not (self._context and peer.encryption):
            return connection
        name = peer.encryption.server_name or peer.endpoint[0]
        return self._context.wrap_socket(connection, server_hostname=name)


def _cut(connection: socket.socket, overdue: threading.Event) -> None:
    overdue.set()
    with suppress(OSError):  # SSLSocket's own shutdown would pull TLS from under the reader.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
