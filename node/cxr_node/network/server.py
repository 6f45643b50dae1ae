"""The listener's door: who gets as far as an association."""

import logging
import socket
import ssl
from ipaddress import IPv6Address, ip_address
from typing import Any

from pynetdicom.transport import ThreadedAssociationServer

from cxr_node.network import tls
from cxr_node.settings import ListenerSettings

log = logging.getLogger(__name__)

HANDSHAKE_SECONDS = 10
_A_ASSOCIATE_RQ = b"\x01"
_TLS_HANDSHAKE = b"\x16"


class Server(ThreadedAssociationServer):
    request_queue_size = 512
    daemon_threads = True

    def __init__(
        self, *args: Any, settings: ListenerSettings, security: ssl.SSLContext | None, **kwargs: Any
    ) -> None:
        # Not pynetdicom's ssl_context: it shakes hands in the accept loop, where one silent peer
        # would keep out everyone.
        self._networks, self._security = settings.allowed_addresses, security
        super().__init__(*args, **kwargs)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Start an association only for a peer that speaks DICOM: a probe takes no slot."""
        request.settimeout(HANDSHAKE_SECONDS)
        speaks_dicom, refusal = False, None
        try:
            first = request.recv(1, socket.MSG_PEEK)
            if first in (_A_ASSOCIATE_RQ, _TLS_HANDSHAKE):
                refusal = self._refusal(client_address[0], encrypted=first == _TLS_HANDSHAKE)
                if self._security and not refusal:
                    request = self._security.wrap_socket(request, server_side=True)
                    first = request.recv(1, socket.MSG_PEEK)
                speaks_dicom = first == _A_ASSOCIATE_RQ and not refusal
        except ssl.SSLError as error:
            refusal = tls.describe(error)
        except OSError:
            pass
        if refusal:
            log.warning("rejected a caller at %s: %s", client_address[0], refusal)
        if speaks_dicom:
            super().finish_request(request, client_address)
        else:
            self.shutdown_request(request)

    def _refusal(self, host: str, encrypted: bool) -> str | None:
        address = ip_address(host)
        if isinstance(address, IPv6Address):  # How a listener on :: sees an IPv4 caller.
            address = address.ipv4_mapped or address
        if self._networks and not any(address in network for network in self._networks):
            return "not in listener.allowed_addresses"
        if encrypted != bool(self._security):
            return f"this port is for DICOM {'without' if encrypted else 'with'} TLS"
        return None
