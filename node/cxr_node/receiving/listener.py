"""The C-STORE and C-ECHO provider. It answers success only for what is durably stored."""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from pydicom import Dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import AddressInformation

from cxr_node.delivery import commitment
from cxr_node.faults import SetupError, Unavailable
from cxr_node.network import negotiation, tls
from cxr_node.network.connection import application_entity
from cxr_node.network.incoming import IncomingObject
from cxr_node.network.server import HANDSHAKE_SECONDS, Server
from cxr_node.network.statuses import StoreStatus
from cxr_node.receiving.intake import Intake
from cxr_node.receiving.refusal_log import recording_refusals
from cxr_node.settings import ListenerSettings, Settings
from cxr_node.status import Status
from cxr_node.store import Store

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 5
# Reading an object's header can take as much memory as the object, once inflated. So those that
# may be large take turns, and the listener's peak does not grow with the number of associations.
_LARGE_OBJECT_BYTES = 64 << 20
_large_objects = threading.Lock()


@contextmanager
def listening(node: Settings, store: Store, wake: Callable[[], None]) -> Iterator[None]:
    """Receive images for as long as the block runs, calling `wake` for each one that is queued."""
    settings = node.listener
    ae = application_entity(settings.ae_title, settings.idle_seconds)
    ae.acse_timeout = HANDSHAKE_SECONDS
    ae.require_calling_aet = list(settings.allowed_callers)
    ae.maximum_associations = settings.max_associations
    ae.add_supported_context(Verification)
    handlers: list[Any] = [
        (evt.EVT_REQUESTED, negotiation.support_proposed_classes),
        (evt.EVT_SOP_COMMON, negotiation.treat_unknown_classes_as_storage),
        (evt.EVT_C_STORE, _store, [Intake(node, store), wake]),
    ]
    if archives := [each.ae_title for each in node.destinations if each.commitment]:
        handlers += [
            (evt.EVT_REQUESTED, negotiation.support_commitment_reports, [archives]),
            (evt.EVT_N_EVENT_REPORT, commitment.receive_report, [store.db]),
        ]
    ports: dict[int, ssl.SSLContext | None] = {settings.port: None}
    if settings.tls:
        ports[settings.tls.port or settings.port] = tls.server_context(settings.tls)
    with ExitStack() as stack:
        report = stack.enter_context(recording_refusals(store.db))
        stack.callback(_finish_associations, ae)
        parts = {"evt_handlers": handlers, "spool": store.spool, "report": report}
        for port, security in ports.items():
            stack.callback(_serve(ae, settings, port, security, **parts).shutdown)
        yield


def check_port(settings: ListenerSettings) -> None:
    """Fail as `listening` would, so that a node need not start its other parts to find out."""
    with _binding(settings.host, settings.port):
        address = AddressInformation(settings.host, settings.port)
        with socket.socket(address.address_family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(address.as_tuple)


@contextmanager
def _binding(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot listen for DICOM on {host}:{port}: {error.strerror}") from error


def _serve(
    ae: AE,
    settings: ListenerSettings,
    port: int,
    security: ssl.SSLContext | None,
    **parts: Any,
) -> Server:
    with _binding(settings.host, port):
        server = ae.make_server(
            (settings.host, port),
            server_class=Server,
            settings=settings,
            security=security,
            **parts,
        )
    assert isinstance(server, Server)
    threading.Thread(target=server.serve_forever, name="listener", daemon=True).start()
    protocol = "DICOM over TLS" if security else "DICOM"
    log.info("listening for %s as %s on %s:%d", protocol, settings.ae_title, settings.host, port)
    return server


def _finish_associations(ae: AE) -> None:
    deadline = time.monotonic() + _SHUTDOWN_SECONDS
    for association in ae.active_associations:
        association.join(max(deadline - time.monotonic(), 0))
    ae.shutdown()


def _store(event: evt.Event, intake: Intake, wake: Callable[[], None]) -> int | Dataset:
    request: Any = event.request
    incoming: IncomingObject = request.DataSet
    opening: Any = event.assoc.requestor.primitive
    caller, called = event.assoc.requestor.ae_title, opening.called_ae_title.strip()
    uids = str(request.AffectedSOPClassUID), str(request.AffectedSOPInstanceUID)
    deflated = event.context.transfer_syntax == DeflatedExplicitVRLittleEndian
    try:
        with _large_objects if deflated or incoming.size > _LARGE_OBJECT_BYTES else nullcontext():
            case = intake.accept(incoming, caller, called, *uids)
    except Unavailable as error:
        log.warning("asked %s to try again: %s", caller, error)
        return _refusal(StoreStatus.OUT_OF_RESOURCES, "cannot store now; try again later")
    except Exception:
        log.exception("could not take an object from %s", caller)
        return _refusal(StoreStatus.PROCESSING_FAILURE, "internal error")
    if case.status is Status.REFUSED:
        return _refusal(StoreStatus.CANNOT_UNDERSTAND, case.reason or "")
    if case.image:  # Even a repeat of a finished case may have queued work.
        wake()
    return StoreStatus.SUCCESS


def _refusal(status: StoreStatus, comment: str) -> Dataset:
    answer = Dataset()
    answer.Status, answer.ErrorComment = int(status), comment
    return answer
