"""The listener's door: who gets as far as an association, and why one came to nothing."""

import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import IPv6Address, ip_address
from typing import Any

from pynetdicom.association import Association

from cxr_node.network import hooks, pdus, tls
from cxr_node.network.incoming import IncomingObject
from cxr_node.settings import ListenerSettings
from cxr_node.store.refusals import Outcome, Refusal
from cxr_node.store.spool import Spool

HANDSHAKE_SECONDS = 10
_A_ASSOCIATE_RQ = b"\x01"
_TLS_HANDSHAKE = b"\x16"


class Server(hooks.AssociationServer):
    """Serves one port, and calls `report` for each association that is refused or aborted."""

    request_queue_size = 512
    daemon_threads = True

    def __init__(
        self,
        *args: Any,
        settings: ListenerSettings,
        security: ssl.SSLContext | None,
        spool: Spool,
        report: Callable[[Refusal], None],
        **kwargs: Any,
    ) -> None:
        # Not pynetdicom's ssl_context: it shakes hands in the accept loop, where one silent peer
        # would keep out everyone.
        self._settings, self._security = settings, security
        self._spool, self._report = spool, report
        self._stopping = False
        super().__init__(*args, **kwargs)

    def shutdown(self) -> None:
        """Stop accepting connections."""
        self._stopping = True
        super().shutdown()

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Start an association only for a peer that speaks DICOM: a probe takes no slot."""
        request.settimeout(HANDSHAKE_SECONDS)
        address = ip_address(client_address[0])
        if isinstance(address, IPv6Address):  # How a listener on :: sees an IPv4 caller.
            address = address.ipv4_mapped or address
        start, reason = b"", None
        with suppress(OSError):
            start = request.recv(pdus.TITLES_END, socket.MSG_PEEK)
        encrypted, plain = start.startswith(_TLS_HANDSHAKE), start.startswith(_A_ASSOCIATE_RQ)
        networks = self._settings.allowed_addresses
        if not (encrypted or plain):
            pass
        elif networks and not any(address in network for network in networks):
            reason = "its address is not in listener.allowed_addresses"
        elif encrypted != bool(self._security):
            reason = f"this port is for DICOM {'without' if encrypted else 'with'} TLS"
        elif self._security:
            try:
                request = self._security.wrap_socket(request, server_side=True)
                start = request.recv(1, socket.MSG_PEEK)
            except OSError as error:
                reason = tls.describe(error)
        title = pdus.calling_title(start) if plain else ""
        if reason:
            self._report(Refusal(Outcome.REFUSED, title, str(address), reason))
        elif start.startswith(_A_ASSOCIATE_RQ):
            self._serve(self.new_association(request, client_address), title, str(address))
        self.shutdown_request(request)

    def _serve(self, association: Association, title: str, address: str) -> None:
        new_buffer = partial(IncomingObject, association=association, spool=self._spool)
        connection = hooks.prepare_acceptor(association, new_buffer)
        association.start()
        association.join(HANDSHAKE_SECONDS)
        while association.is_alive():
            if not association.is_established:  # Before and after, no timer can free its reader.
                connection.cut("was silent or too slow")
            association.join(HANDSHAKE_SECONDS)
        for buffer in hooks.unserved_buffers(association):
            if isinstance(buffer, IncomingObject):
                buffer.discard()
        if reason := self._what_went_wrong(association, connection):
            outcome = Outcome.ABORTED if association.accepted_contexts else Outcome.REFUSED
            self._report(Refusal(outcome, connection.calling_title or title, address, reason))

    def _what_went_wrong(
        self, association: Association, connection: hooks.Connection
    ) -> str | None:
        if association.is_rejected:
            if association.requestor.ae_title in self._settings.allowed_callers:
                return "listener.max_associations is reached"
            return "its title is not in listener.allowed_callers"
        if association.acceptor.primitive and not association.accepted_contexts:
            return "proposed no service that the node offers"
        if association.is_released:
            return None
        if self._stopping:
            return "the node was stopping"
        return connection.fault or "broke the protocol"
