"""Opening DICOM associations, with or without TLS."""

import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.service_class_n import StorageCommitmentServiceClass

from cxr_node.faults import Unavailable
from cxr_node.network import tls
from cxr_node.network.connection import MAX_PDU_BYTES, tune
from cxr_node.settings.destinations import DicomPeer


class _ResponsesOnly(DIMSEServiceProvider):
    """Keeps pynetdicom's reactor off the queue, where under load it can swallow a response."""

    def __init__(self, association: Association) -> None:
        super().__init__(association)
        self._sending = threading.Lock()

    def get_msg(self, block: bool = False) -> Any:
        return super().get_msg(block) if block else (None, None)

    def send_msg(self, primitive: Any, context_id: int) -> None:
        with self._sending:  # Else the answer to a report could land in the middle of a C-STORE.
            super().send_msg(primitive, context_id)


def _serve_report(association: Association, request: Any, context_id: int) -> None:
    """pynetdicom's own way resets a flag on which a C-STORE may be waiting, and so hangs it."""
    for context in association.accepted_contexts:
        if context.context_id == context_id:
            StorageCommitmentServiceClass(association).SCP(request, context)


def prepare_outgoing(event: evt.Event) -> None:
    tune(event)
    association: Any = event.assoc
    association.dimse = _ResponsesOnly(association)
    association._serve_request = partial(_serve_report, association)


class _Witness(ssl.SSLSocket):
    """Keeps the cause of a TLS failure, which pynetdicom only logs."""

    failure: ssl.SSLError | None = None

    def do_handshake(self, block: bool = False) -> None:
        with self._watching():
            super().do_handshake(block)

    def read(self, len: int = 1024, buffer: Any = None) -> bytes:
        with self._watching():  # In TLS 1.3, a refusal of our certificate follows the handshake.
            return super().read(len, buffer)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLError as error:
            self.failure = error
            raise


class Caller:
    """Calls one peer. It is for one thread."""

    def __init__(self, ae: AE, peer: DicomPeer, handlers: Sequence[Any] = ()) -> None:
        self._ae, self._peer = ae, peer
        self._handlers = [(evt.EVT_CONN_OPEN, prepare_outgoing), *handlers]
        self._context = tls.client_context(peer.tls) if peer.tls else None
        self._secured: _Witness | None = None
        self._association: Association | None = None
        if self._context:
            self._context.sslsocket_class = _Witness

    def association(self) -> Association:
        """The one that is open, or else a new one."""
        if not (self._association and self._association.is_established):
            self._association = self._associate()
        return self._association

    def release(self) -> None:
        association, self._association = self._association, None
        if association and association.is_established:
            association.release()

    def wrap_socket(self, connection: Any, **options: Any) -> ssl.SSLSocket:
        """All that pynetdicom asks of an SSLContext."""
        assert self._context
        secured = self._context.wrap_socket(connection, **options)
        assert isinstance(secured, _Witness)
        self._secured = secured
        return secured

    def _associate(self) -> Association:
        peer, self._secured = self._peer, None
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
        return f"no DICOM answer from {self._peer.address}"
