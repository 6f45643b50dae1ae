"""Recognising an image that comes again re-encoded, but not one whose identity was corrected."""

import json

import numpy as np
import xxhash
from sqlalchemy import bindparam, select

from cxr_node.errors import Declined, Unreadable
from cxr_node.pixels import open_image
from cxr_node.status import Status
from cxr_node.store import Store
from cxr_node.store.tables import Case
from cxr_worker.analysis.outcome import Outcome

_IDENTITY = ("sop_instance_uid", "study_uid", "accession", "patient_id", "issuer", "patient_name")
_NAMESAKES = (
    select(Case.id, Case.picture_hash, Case.status, Case.image)
    .where(Case.id != bindparam("id"), *(getattr(Case, n) == bindparam(n) for n in _IDENTITY))
    .order_by(Case.id.desc())
)


def picture_hash(case: Case, outcome: Outcome) -> str:
    digest = xxhash.xxh3_128(json.dumps([getattr(case, name) for name in _IDENTITY]).encode())
    if outcome.picture is None:
        digest.update((outcome.reason or "").encode())
    else:
        digest.update(np.ascontiguousarray(outcome.picture).data)
    return digest.hexdigest()


def twin_of(store: Store, case: Case, digest: str) -> int | None:
    """The other case that holds the same image, if there is one."""
    identity = {name: getattr(case, name) for name in ("id", *_IDENTITY)}
    with store.db.read() as session:
        others = session.connection().execute(_NAMESAKES, identity).all()
    for other in others:
        if other.picture_hash == digest:
            return int(other.id)
    # Large JPEG 2000 is analysed at a lower resolution, so its hash is not that of its original.
    for other in others:
        if other.id < case.id and other.status in (Status.ANALYSED, Status.QUEUED) and other.image:
            return other.id if _alike_in_full(store, case.image or "", other.image) else None
    return None


def _alike_in_full(store: Store, *images: str) -> bool:
    try:
        one, other = (open_image(store.spool.path(name), in_full=True).picture for name in images)
    except Declined, Unreadable, FileNotFoundError:
        return False
    return np.array_equal(one, other)
