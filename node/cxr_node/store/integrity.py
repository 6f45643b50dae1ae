"""Whether a file in the spool still holds what was written to it."""

import hashlib
from pathlib import Path

import xxhash
from sqlalchemy import select

from cxr_node.store import Store
from cxr_node.store.tables import Case, Result

DAMAGED_IMAGE = "the image is missing from the spool or damaged; send it again"
DAMAGED_RESULT = "the result is missing from the spool or damaged; it is being built again"

_META_LENGTH_AT = 140  # After the preamble, "DICM" and the start of (0002,0000). PS3.10 7.1.
_UNDEFINED_LENGTH = 0xFFFFFFFF


def hash_of(data: bytes) -> str:
    """The hash that is stored with a result."""
    return xxhash.xxh3_128_hexdigest(data)


def image_is_intact(store: Store, case: Case, folder: Path | None = None) -> bool:
    """Whether a case's image is as it was received, in the spool or in this copy of the spool."""
    if case.image is None:
        return False
    found = _file_hash((folder or store.spool.root) / case.image, skip_meta=True)
    if found in (None, case.content_hash):
        return found is not None
    # A case whose image had expired may have taken over that of a re-encoded repeat.
    repeat = select(Case.id).filter_by(sop_instance_uid=case.sop_instance_uid, content_hash=found)
    with store.db.read() as session:
        return session.scalar(repeat) is not None


def result_is_intact(store: Store, result: Result, folder: Path | None = None) -> bool:
    """Whether a result is as it was built, in the spool or in this copy of the spool."""
    if result.file is None:
        return result.message is not None
    path = (folder or store.spool.root) / result.file
    if result.content_hash is None:
        return _is_complete(path)
    return _file_hash(path) == result.content_hash


def _file_hash(path: Path, *, skip_meta: bool = False) -> str | None:
    try:
        with path.open("rb", buffering=0) as file:
            if skip_meta:
                file.seek(_META_LENGTH_AT)
                file.seek(int.from_bytes(file.read(4), "little"), 1)
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    except OSError:  # What cannot be read is as good as lost, until it can be.
        return None


def _is_complete(path: Path) -> bool:
    """All that can be told of a result with no hash: it reads through to its last attribute."""
    from pydicom import dcmread
    from pydicom.datadict import keyword_for_tag
    from pydicom.dataelem import RawDataElement

    try:
        *_, last = dcmread(path).elements()
    except Exception:  # noqa: BLE001  What pydicom raises depends on where the damage lies.
        return False
    cut_short = isinstance(last, RawDataElement) and last.length not in (
        len(last.value or b""),
        _UNDEFINED_LENGTH,
    )
    return keyword_for_tag(last.tag) in ("ContentSequence", "PixelData") and not cut_short
