"""Sending a Comprehensive 3D report as Comprehensive SR, to a destination that does not take it.

The copy is a result of its own, and its delivery points to it before it is sent. So retries and
Storage Commitment treat it like any other, and nothing ever changes back.
"""

import uuid
from datetime import timedelta

from pydicom.uid import ComprehensiveSRStorage, ExplicitVRLittleEndian

from cxr_node.delivery.sender import NotStored, ProcessingFailure
from cxr_node.dicom import encoding
from cxr_node.results.kinds import ResultKind
from cxr_node.settings import Archive
from cxr_node.store import Store, integrity
from cxr_node.store.leases import still_held
from cxr_node.store.tables import Delivery, Result, now

_META_LENGTH = slice(140, 144)  # The value of (0002,0000). PS3.10 7.1.
_PATIENCE = timedelta(seconds=30)


def class_of_report(archive: Archive, *, takes_3d: bool) -> str:
    """The clause in which `doctor` says what class of measurement report an archive gets."""
    if ResultKind.SR not in archive.objects:
        return ""
    if archive.sr_3d and takes_3d:
        return "; sr goes as Comprehensive 3D SR"
    return "; sr goes as Comprehensive SR" + (", since it refuses 3D" if archive.sr_3d else "")


def is_refusal(delivery: Delivery, answer: NotStored | ProcessingFailure) -> bool:
    """Whether this answer to the 3D report calls for the copy."""
    if delivery.send_seconds is not None:  # It stored the report once, and may mean a duplicate.
        return False
    # Some answer "processing failure" for ever to a class that they cannot index.
    persists = str(answer) == delivery.error and now() - delivery.created_at > _PATIENCE
    return isinstance(answer, NotStored) or persists


def substitute(store: Store, delivery: Delivery, report: Result) -> Result | None:
    """Point a delivery to the report's copy, and return that. None if the lease has been lost."""
    # Derived, so that all the destinations which get the copy get one and the same instance.
    instance = f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, report.sop_instance_uid).int}"
    data = _as_comprehensive(store.spool.path(report.file or "").read_bytes(), report, instance)
    (file,) = store.spool.put_all([data])
    copy = Result(
        case_id=report.case_id,
        created_at=report.created_at,
        kind=report.kind,
        sop_class_uid=str(ComprehensiveSRStorage),
        sop_instance_uid=instance,
        file=file,
        content_hash=integrity.hash_of(data),
    )
    with store.db.write() as session:
        if held := still_held(session, delivery):
            held.result = copy
    if held is None:
        store.spool.remove(file)
        return None
    return copy


def _as_comprehensive(data: bytes, report: Result, instance: str) -> bytes:
    """The report has no 3D coordinates, so the two classes differ only in these UIDs."""
    content = data[_META_LENGTH.stop + int.from_bytes(data[_META_LENGTH], "little") :]
    old = {"SOPClassUID": report.sop_class_uid, "SOPInstanceUID": report.sop_instance_uid}
    new = {"SOPClassUID": ComprehensiveSRStorage, "SOPInstanceUID": instance}
    start = encoding.file_start(ComprehensiveSRStorage, instance, ExplicitVRLittleEndian)
    return start + content.replace(
        encoding.encode_attributes(old), encoding.encode_attributes(new), 1
    )
