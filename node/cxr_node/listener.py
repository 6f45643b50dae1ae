"""The C-STORE and C-ECHO provider. It answers success only for what is durably stored."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from cxr_node.faults import SetupError, Unavailable
from cxr_node.intake import Intake
from cxr_node.network import negotiation
from cxr_node.network.connection import application_entity, tune
from cxr_node.network.incoming import IncomingObject, StreamingProvider
from cxr_node.network.statuses import StoreStatus
from cxr_node.settings import ListenerSettings
from cxr_node.status import Status
from cxr_node.store import Store

log = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10
_SHUTDOWN_SECONDS = 5
_A_ASSOCIATE_RQ = b"\x01"


class _Server(ThreadedAssociationServer):
    request_queue_size = 512
    daemon_threads = True

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Start an association only for a peer that speaks DICOM: a TCP probe takes no slot."""
        request.settimeout(_HANDSHAKE_SECONDS)
        try:
            speaks_dicom = request.recv(1, socket.MSG_PEEK) == _A_ASSOCIATE_RQ
        except OSError:
            speaks_dicom = False
        if speaks_dicom:
            super().finish_request(request, client_address)
        else:
            self.shutdown_request(request)


@contextmanager
def listening(settings: ListenerSettings, store: Store, wake: Callable[[], None]) -> Iterator[None]:
    """Receive images for as long as the block runs, calling `wake` for each one that is queued."""
    ae = application_entity(settings.ae_title, settings.idle_seconds)
    ae.acse_timeout = _HANDSHAKE_SECONDS
    ae.require_calling_aet = list(settings.allowed_callers)
    ae.maximum_associations = settings.max_associations
    ae.add_supported_context(Verification)
    handlers: list[Any] = [
        (evt.EVT_CONN_OPEN, tune),
        (evt.EVT_CONN_OPEN, _stream_to_spool, [store]),
        (evt.EVT_CONN_CLOSE, _discard_unfinished),
        (evt.EVT_REQUESTED, negotiation.support_proposed_classes),
        (evt.EVT_SOP_COMMON, negotiation.treat_unknown_classes_as_storage),
        (evt.EVT_REJECTED, _log_rejection, [settings]),
        (evt.EVT_C_STORE, _store, [Intake(store, settings.min_free_mb), wake]),
    ]
    address = (settings.host, settings.port)
    try:
        server = ae.make_server(address, evt_handlers=handlers, server_class=_Server)
    except OSError as error:
        raise SetupError(
            f"cannot listen for DICOM on {settings.host}:{settings.port}: {error.strerror}"
        ) from error
    ae._servers.append(server)  # As start_server does, which takes no server class.
    threading.Thread(target=server.serve_forever, name="listener", daemon=True).start()
    log.info("listening for DICOM as %s on %s:%d", settings.ae_title, *address)
    try:
        yield
    finally:
        server.shutdown()
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for association in ae.active_associations:
            association.join(max(deadline - time.monotonic(), 0))
        ae.shutdown()


def _stream_to_spool(event: evt.Event, store: Store) -> None:
    event.assoc.dimse = StreamingProvider(event.assoc, store.spool)


def _discard_unfinished(event: evt.Event) -> None:
    assert isinstance(event.assoc.dimse, StreamingProvider)
    event.assoc.dimse.discard_unfinished()


def _log_rejection(event: evt.Event, settings: ListenerSettings) -> None:
    peer = event.assoc.requestor
    known = peer.ae_title in settings.allowed_callers
    why = "listener.max_associations is reached" if known else "not in listener.allowed_callers"
    log.warning("rejected %r at %s: %s", peer.ae_title, peer.address, why)


def _store(event: evt.Event, intake: Intake, wake: Callable[[], None]) -> int | Dataset:
    request: Any = event.request
    incoming: IncomingObject = request.DataSet
    caller = event.assoc.requestor.ae_title
    try:
        case = intake.accept(
            incoming, caller, str(request.AffectedSOPClassUID), str(request.AffectedSOPInstanceUID)
        )
    except Unavailable as error:
        log.warning("asked %s to try again: %s", caller, error)
        return _refusal(StoreStatus.OUT_OF_RESOURCES, "cannot store now; try again later")
    except Exception:
        log.exception("could not take an object from %s", caller)
        return _refusal(StoreStatus.PROCESSING_FAILURE, "internal error")
    if case.status is Status.REFUSED:
        return _refusal(StoreStatus.CANNOT_UNDERSTAND, case.reason or "")
    if case.status is Status.QUEUED:
        wake()
    return StoreStatus.SUCCESS


def _refusal(status: StoreStatus, comment: str) -> Dataset:
    answer = Dataset()
    answer.Status, answer.ErrorComment = int(status), comment
    return answer
