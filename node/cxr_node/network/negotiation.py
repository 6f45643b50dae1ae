"""Accepting every storage class that a caller proposes, so that no forwarded study fails."""

from collections.abc import Collection, Iterator
from copy import copy
from functools import lru_cache
from typing import Any

from pydicom.uid import UID
from pynetdicom import build_context, evt
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import (
    NonPatientObjectStorageServiceClass,
    ServiceClass,
    StorageServiceClass,
    VerificationServiceClass,
)
from pynetdicom.sop_class import uid_to_service_class

from cxr_node.delivery.commitment import PUSH_MODEL
from cxr_node.dicom.sop_classes import TRANSFER_SYNTAXES

# pynetdicom gives the bare ServiceClass for what it does not know: private and retired classes.
_SERVICES = (
    VerificationServiceClass,
    StorageServiceClass,
    NonPatientObjectStorageServiceClass,
    ServiceClass,
)

# A sender makes the same request every time, often of 128 contexts, which take 10 ms to work out.
_REMEMBERED_REQUESTS, _REMEMBERED_CONTEXTS = 32, 1024
_LARGEST_REMEMBERED, _MOST_SYNTAXES = 1 << 15, 64  # So that no caller can fill memory with them.
_REQUEST_RECEIVED = "Evt6"  # PS3.8 9.2.2


def remember_requests(event: evt.Event) -> None:
    """Handle EVT_CONN_OPEN. Only parsing is spared: every request is judged afresh."""
    dul: Any = event.assoc.dul
    decode = dul._decode_pdu

    def decode_or_recall(data: bytearray) -> Any:
        if data[0] == 0x01 and len(data) <= _LARGEST_REMEMBERED:
            return _request(bytes(data)), _REQUEST_RECEIVED
        return decode(data)

    dul._decode_pdu = decode_or_recall


@lru_cache(_REMEMBERED_REQUESTS)
def _request(data: bytes) -> A_ASSOCIATE_RQ:
    request: Any = A_ASSOCIATE_RQ()
    request.decode(data)
    primitive = request.to_primitive()
    request.to_primitive = lambda: copy(primitive)
    return request  # type: ignore[no-any-return]


def _proposed(event: evt.Event) -> Iterator[tuple[UID, PresentationContext]]:
    for context in event.assoc.requestor.requested_contexts:
        sop_class = context.abstract_syntax
        if sop_class and uid_to_service_class(sop_class) in _SERVICES:
            yield sop_class, context


def support_proposed_classes(event: evt.Event) -> None:
    """Handle EVT_REQUESTED. Syntaxes that we decode come first, in our order of preference."""
    offered: dict[UID, dict[UID, None]] = {}
    for sop_class, context in _proposed(event):
        offered.setdefault(sop_class, {}).update(dict.fromkeys(context.transfer_syntax))
    event.assoc.acceptor.supported_contexts = [
        (_remembered_context if len(syntaxes) <= _MOST_SYNTAXES else _context)(sop_class, *syntaxes)
        for sop_class, syntaxes in offered.items()
    ]


def _context(sop_class: UID, *syntaxes: UID) -> PresentationContext:
    rank: dict[str, int] = {syntax: place for place, syntax in enumerate(TRANSFER_SYNTAXES)}
    return build_context(sop_class, sorted(syntaxes, key=lambda uid: rank.get(uid, len(rank))))


_remembered_context = lru_cache(_REMEMBERED_CONTEXTS)(_context)


def support_commitment_reports(event: evt.Event, archives: Collection[str]) -> None:
    """Handle EVT_REQUESTED. A modality that seeks a provider is refused: the node is no archive."""
    caller = event.assoc.requestor
    role = caller.role_selection.get(PUSH_MODEL)
    request: Any = caller.primitive
    # Some archives leave out the role selection that PS3.4 J.3.3.1.2 asks of them.
    if role.scp_role if role else request.calling_ae_title in archives:
        context = build_context(PUSH_MODEL)
        context.scu_role, context.scp_role = False, True
        event.assoc.acceptor.supported_contexts = [
            *event.assoc.acceptor.supported_contexts,
            context,
        ]


def treat_unknown_classes_as_storage(
    event: evt.Event,
) -> dict[UID, SOPClassCommonExtendedNegotiation]:
    """Handle EVT_SOP_COMMON, whose answer tells pynetdicom which service a class belongs to."""
    items = {}
    for sop_class, _ in _proposed(event):
        if uid_to_service_class(sop_class) is ServiceClass:
            items[sop_class] = item = SOPClassCommonExtendedNegotiation()
            item.sop_class_uid, item.service_class_uid = sop_class, UID(StorageServiceClass.uid)
    return items
