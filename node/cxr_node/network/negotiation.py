"""Accepting every storage class that a caller proposes, so that no forwarded study fails."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from pydicom.uid import UID
from pynetdicom import build_context, evt
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import (
    NonPatientObjectStorageServiceClass,
    ServiceClass,
    StorageServiceClass,
    VerificationServiceClass,
)
from pynetdicom.sop_class import uid_to_service_class

from cxr_node.dicom.sop_classes import TRANSFER_SYNTAXES

PUSH_MODEL = UID("1.2.840.10008.1.20.1")  # Of Storage Commitment.

# pynetdicom gives the bare ServiceClass for what it does not know: private and retired classes.
_SERVICES = (
    VerificationServiceClass,
    StorageServiceClass,
    NonPatientObjectStorageServiceClass,
    ServiceClass,
)

# A sender proposes the same contexts every time. The bounds keep a caller from filling memory.
_REMEMBERED_CONTEXTS, _MOST_SYNTAXES = 1024, 64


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
