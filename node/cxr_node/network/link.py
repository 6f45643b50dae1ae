"""A TCP or TLS connection that carries one request and its answer, within a deadline."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cxr_node.faults import Unavailable
from cxr_node.network import proxy, tls
from cxr_node.network.pace import within
from cxr_node.settings.destinations import Peer, WebAddress


class Link:
    """Nothing is kept open, so no firewall can drop it unseen and no late answer can be misread."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._proxy = peer.proxy if isinstance(peer, WebAddress) else None
        self._context = tls.client_context(peer.encryption) if peer.encryption else None
        self._socket: socket.socket | None = None

    def open(self) -> socket.socket:
        """Connect unless connected, or raise Unavailable."""
        if self._socket is None:
            try:
                self._socket = self._connect()
            except ssl.SSLError as error:
                raise Unavailable(tls.describe(error)) from error
            except OSError as error:
                route = f" through the proxy at {self._proxy.host}" if self._proxy else ""
                cause = error.strerror or "timed out"
                raise Unavailable(f"cannot reach {self._peer.address}{route}: {cause}") from error
        return self._socket

    @contextmanager
    def exchange(self) -> Iterator[socket.socket]:
        """Lend the connection for the peer's time-out, and then close it."""
        connection = self.open()
        try:
            with within(self._peer.timeout_seconds, connection):
                yield connection
        except TimeoutError as error:
            raise Unavailable(f"no answer in {self._peer.timeout_seconds:g} s") from error
        except ssl.SSLError as error:
            raise Unavailable(tls.describe(error)) from error
        except OSError as error:
            raise Unavailable("closed the connection without a valid answer") from error
        finally:
            self.close()

    def close(self) -> None:
        """Hang up, if connected."""
        connection, self._socket = self._socket, None
        if connection:
            connection.close()

    def _connect(self) -> socket.socket:
        peer = self._peer
        first_hop = (self._proxy.host, self._proxy.port) if self._proxy else peer.endpoint
        with ExitStack() as undo:
            connection = socket.create_connection(first_hop, peer.timeout_seconds)
            undo.callback(connection.close)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._context and peer.encryption:
                if self._proxy:
                    with within(peer.timeout_seconds, connection):
                        proxy.open_tunnel(connection, self._proxy, peer.address)
                name = peer.encryption.server_name or peer.endpoint[0]
                connection = self._context.wrap_socket(connection, server_hostname=name)
            undo.pop_all()
        return connection
