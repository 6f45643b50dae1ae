"""Sending results by C-STORE, over one association that stays open while there is work."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydicom import Dataset
from pydicom.filereader import read_file_meta_info
from pydicom.uid import (
    UID,
    Comprehensive3DSRStorage,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)
from pynetdicom import evt
from pynetdicom.dimse_messages import N_EVENT_REPORT_RSP
from pynetdicom.status import code_to_category

from cxr_node.delivery import commitment
from cxr_node.delivery.fallback import class_of_report
from cxr_node.delivery.implicit_vr import in_implicit_vr
from cxr_node.delivery.sender import Parcel, Rejected, failure_of
from cxr_node.dicom.sop_classes import RESULT_CLASSES
from cxr_node.faults import Unavailable
from cxr_node.network.connection import application_entity
from cxr_node.network.negotiation import PUSH_MODEL
from cxr_node.network.outgoing import Caller
from cxr_node.network.statuses import StoreStatus
from cxr_node.settings import Destination

ReportHandler = Callable[[evt.Event], Any]
_PROMPT_REPORT_SECONDS = 1


class StoreSender:
    """A Sender for a PACS, which can also ask it for Storage Commitment."""

    def __init__(
        self, destination: Destination, calling_title: str, on_report: ReportHandler | None = None
    ) -> None:
        self._destination = destination
        ae = application_entity(calling_title, destination.timeout_seconds)
        for sop_class in (*RESULT_CLASSES.values(), Comprehensive3DSRStorage):
            # Proposed apart, so that a peer which knows both cannot choose implicit VR.
            ae.add_requested_context(sop_class, ExplicitVRLittleEndian)
            ae.add_requested_context(sop_class, ImplicitVRLittleEndian)
        handlers: list[Any] = []
        if destination.commitment:
            ae.add_requested_context(PUSH_MODEL, ImplicitVRLittleEndian)
            if on_report:
                handlers = [(evt.EVT_N_EVENT_REPORT, on_report), (evt.EVT_DIMSE_SENT, self._sent)]
        self._reported, self._reports_promptly = threading.Event(), True
        self._caller = Caller(ae, destination, handlers)

    def connect(self) -> None:
        """Open an association unless one is open."""
        self._caller.association()

    def takes_3d(self) -> bool:
        """Whether the PACS accepts Comprehensive 3D SR on this association."""
        return Comprehensive3DSRStorage in self._accepted_classes()

    def check(self) -> str:
        """Say which results the PACS accepts."""
        classes = self._accepted_classes()
        accepted = [kind for kind, sop_class in RESULT_CLASSES.items() if sop_class in classes]
        summary = f"accepts {', '.join(accepted) or 'no result'}"
        if refused := [kind for kind in self._destination.objects if kind not in accepted]:
            raise Rejected(f"{summary}, but not {', '.join(refused)}")
        if self._destination.commitment:
            self._require_commitment()
            summary += ", and offers Storage Commitment"
        return summary + class_of_report(self._destination, takes_3d=self.takes_3d())

    def send(self, parcel: Parcel) -> None:
        """Store one result."""
        file = parcel.content
        if not isinstance(file, Path):
            raise Rejected("the message was meant for another kind of destination of this name")
        association = self._caller.association()
        sop_class = read_file_meta_info(file).MediaStorageSOPClassUID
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

    def request_commitment(self, action: Dataset) -> None:
        """Send the N-ACTION. The report comes later, to `on_report` or to the listener."""
        self._require_commitment()
        self._reported.clear()
        try:
            answer, _ = self._caller.association().send_n_action(
                action,
                commitment.REQUEST_ACTION,
                PUSH_MODEL,
                commitment.PUSH_MODEL_INSTANCE,
            )
        except RuntimeError as error:
            raise Unavailable("closed the association") from error
        if "Status" not in answer:
            raise Unavailable("did not answer the request for storage commitment")
        if code_to_category(answer.Status) not in ("Success", "Warning"):
            raise Rejected(f"refused storage commitment with status 0x{answer.Status:04X}")
        # A peer that reports at once, on this association, may take our next request for the
        # response that it awaits. One that does not is waited for only the first time.
        if self._reports_promptly:
            self._reports_promptly = self._reported.wait(_PROMPT_REPORT_SECONDS)

    def close(self) -> None:
        """Release the association."""
        self._caller.release()

    def _sent(self, event: evt.Event) -> None:
        if isinstance(event.message, N_EVENT_REPORT_RSP):
            self._reports_promptly = True
            self._reported.set()

    def _accepted_classes(self) -> set[UID | None]:
        return {context.abstract_syntax for context in self._caller.association().accepted_contexts}

    def _require_commitment(self) -> None:
        if PUSH_MODEL not in self._accepted_classes():
            raise Rejected("does not offer Storage Commitment")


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
    raise failure_of(status)(f"answered with status 0x{status:04X}")
