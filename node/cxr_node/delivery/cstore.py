"""Sending results by C-STORE, over one association that stays open while there is work."""

from pathlib import Path
from typing import Any

from pydicom import Dataset
from pydicom.filereader import read_file_meta_info
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import _config, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.status import code_to_category

from cxr_node.delivery.implicit_vr import in_implicit_vr
from cxr_node.delivery.sender import Rejected
from cxr_node.faults import Unavailable
from cxr_node.network.connection import MAX_PDU_BYTES, application_entity, tune
from cxr_node.network.statuses import StoreStatus
from cxr_node.settings import Destination
from cxr_node.sop_classes import RESULT_CLASSES

_config.STORE_SEND_CHUNKED_DATASET = True  # A path is then sent as the very bytes that it holds.

_PASSING = (StoreStatus.PROCESSING_FAILURE, StoreStatus.RESOURCE_LIMITATION)


class _ResponsesOnly(DIMSEServiceProvider):
    """Keeps pynetdicom's reactor off the queue, where under load it can swallow a response."""

    def get_msg(self, block: bool = False) -> Any:
        return super().get_msg(block) if block else (None, None)


def prepare_outgoing(event: evt.Event) -> None:
    tune(event)
    event.assoc.dimse = _ResponsesOnly(event.assoc)


class StoreSender:
    def __init__(self, destination: Destination, calling_title: str) -> None:
        self._destination = destination
        self._ae = application_entity(calling_title, destination.timeout_seconds)
        for sop_class in RESULT_CLASSES.values():
            # Proposed apart, so that a peer which knows both cannot choose implicit VR.
            self._ae.add_requested_context(sop_class, ExplicitVRLittleEndian)
            self._ae.add_requested_context(sop_class, ImplicitVRLittleEndian)
        self._association: Association | None = None

    def connect(self) -> None:
        self._associate()

    def accepted_classes(self) -> set[UID | None]:
        return {context.abstract_syntax for context in self._associate().accepted_contexts}

    def send(self, file: Path) -> None:
        association, sop_class = (
            self._associate(),
            read_file_meta_info(file).MediaStorageSOPClassUID,
        )
        syntaxes = [
            context.transfer_syntax[0]
            for context in association.accepted_contexts
            if context.abstract_syntax == sop_class
        ]
        if not syntaxes:
            raise Rejected(f"does not accept {sop_class.name}")
        try:
            answer = association.send_c_store(
                file if ExplicitVRLittleEndian in syntaxes else in_implicit_vr(file)
            )
        except RuntimeError as error:
            raise Unavailable("closed the association") from error
        _check(answer)

    def close(self) -> None:
        association, self._association = self._association, None
        if association and association.is_established:
            association.release()

    def _associate(self) -> Association:
        if self._association and self._association.is_established:
            return self._association
        peer = self._destination
        try:
            association = self._ae.associate(
                peer.host,
                peer.port,
                ae_title=peer.ae_title,
                max_pdu=MAX_PDU_BYTES,
                evt_handlers=[(evt.EVT_CONN_OPEN, prepare_outgoing)],
            )
        except OSError as error:
            raise Unavailable(f"cannot reach {peer.host}: {error.strerror}") from error
        if association.is_rejected:
            answer: Any = association.acceptor.primitive
            raise Unavailable(f"rejected the association: {answer.reason_str.lower()}")
        if not association.is_established:
            if association.rejected_contexts:
                raise Unavailable("accepts none of the result classes")
            raise Unavailable(f"no DICOM answer from {peer.host}:{peer.port}")
        self._association = association
        return association


def _check(answer: Dataset) -> None:
    if "Status" not in answer:  # How pynetdicom reports a time-out or an abort.
        raise Unavailable("did not answer the C-STORE")
    status = answer.Status
    # A duplicate means that an earlier attempt arrived and its answer did not.
    if (
        code_to_category(status) in ("Success", "Warning")
        or status == StoreStatus.DUPLICATE_INSTANCE
    ):
        return
    # The peer's Error Comment is left out, as it may quote the patient.
    passing = status & 0xFF00 == StoreStatus.OUT_OF_RESOURCES or status in _PASSING
    raise (Unavailable if passing else Rejected)(f"answered with status 0x{status:04X}")
