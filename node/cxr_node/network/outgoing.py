"""Opening DICOM associations, with or without TLS."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.association import Association

from cxr_node.faults import Unavailable
from cxr_node.network import hooks, tls
from cxr_node.network.pdus import MAX_PDU_BYTES
from cxr_node.settings.destinations import DicomPeer


class _ErrorKeepingSocket(ssl.SSLSocket):
    """Keeps the cause of a TLS failure, which pynetdicom only logs."""

    failure: ssl.SSLError | None = None

    def do_handshake(self, block: bool = False) -> None:
        with self._keeping_errors():
            super().do_handshake(block)

    def read(self, len: int = 1024, buffer: Any = None) -> bytes:
        with self._keeping_errors():  # TLS 1.3 refuses our certificate after the handshake.
            return super().read(len, buffer)

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLError as error:
            self.failure = error
            raise


class Caller:
    """Calls one peer. It is for one thread."""

    def __init__(self, ae: AE, peer: DicomPeer, handlers: Sequence[Any] = ()) -> None:
        self._ae, self._peer = ae, peer
        self._handlers = [(evt.EVT_CONN_OPEN, self._opened), *handlers]
        self._context = tls.client_context(peer.tls) if peer.tls else None
        self._secured: _ErrorKeepingSocket | None = None
        self._association: Association | None = None
        self._connection: hooks.Connection | None = None
        if self._context:
            self._context.sslsocket_class = _ErrorKeepingSocket

    def association(self) -> Association:
        """The one that is open, or else a new one."""
        if not (self._association and self._association.is_established):
            self._association = self._associate()
        return self._association

    def release(self) -> None:
        """End the association, if one is open."""
        association, self._association = self._association, None
        if association and association.is_established:
            association.release()

    def wrap_socket(self, connection: Any, **options: Any) -> ssl.SSLSocket:
        """All that pynetdicom asks of an SSLContext."""
        assert self._context
        secured = self._context.wrap_socket(connection, **options)
        assert isinstance(secured, _ErrorKeepingSocket)
        self._secured = secured
        return secured

    def _opened(self, event: evt.Event) -> None:
        self._connection = hooks.prepare_requestor(event.assoc)

    def _associate(self) -> Association:
        peer, self._secured, self._connection = self._peer, None, None
        security: Any = (self, peer.tls.server_name or peer.host) if peer.tls else None
        try:
            association = self._ae.associate(
                peer.host,
                peer.port,
                ae_title=peer.ae_title,
                max_pdu=MAX_PDU_BYTES,
                tls_args=security,
                evt_handlers=self._handlers,
            )
        except OSError as error:
            raise Unavailable(f"cannot reach {peer.host}: {error.strerror}") from error
        if association.is_established:
            return association
        raise Unavailable(self._why_not(association))

    def _why_not(self, association: Association) -> str:
        if association.is_rejected:
            answer: Any = association.acceptor.primitive
            return f"rejected the association: {answer.reason_str.lower()}"
        if association.rejected_contexts:
            return "accepts none of the SOP classes proposed"
        if self._secured and self._secured.failure:
            return tls.describe(self._secured.failure)
        fault = self._connection and self._connection.fault
        return f"no DICOM answer from {self._peer.address}" + (f": it {fault}" if fault else "")
