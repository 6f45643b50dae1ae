"""Recognising an image that comes again re-encoded, but not one whose identity was corrected."""

import json
import time
from contextlib import suppress

import numpy as np
import xxhash
from sqlalchemy import bindparam, select

from cxr_node.dicom.header import Header, read_dataset
from cxr_node.errors import Unreadable
from cxr_node.status import Status
from cxr_node.store import Store
from cxr_node.store.tables import Case
from cxr_worker.analysis import isolated
from cxr_worker.analysis.outcome import Outcome

# With the age and the birth date, these say whose result it is and how the image is judged.
_IDENTITY = (
    "sop_instance_uid",
    "study_uid",
    "study_date",
    "accession",
    "patient_id",
    "issuer",
    "patient_name",
    "sex",
)
_SAME_IDENTITY = (
    select(Case)
    .where(Case.id != bindparam("id"), *(getattr(Case, n) == bindparam(n) for n in _IDENTITY))
    .order_by(Case.id.desc())
)


def picture_hash(case: Case, outcome: Outcome) -> str:
    """A hash of the identity and the picture or, where there is none, of the reason."""
    identity = [*(getattr(case, name) for name in _IDENTITY), case.birth_date, _whole_years(case)]
    digest = xxhash.xxh3_128(json.dumps(identity).encode())
    if outcome.picture is None:
        digest.update((outcome.reason or "").encode())
    else:
        digest.update(np.ascontiguousarray(outcome.picture).data)
    return digest.hexdigest()


def original_of(
    store: Store, case: Case, outcome: Outcome, digest: str, seconds: float
) -> int | None:
    """The case that this one repeats, if any. Pictures are compared for `seconds` at most."""
    identity = {name: getattr(case, name) for name in ("id", *_IDENTITY)}
    with store.db.read() as session:
        others = session.scalars(_SAME_IDENTITY, identity).all()
    for other in others:
        if other.picture_hash == digest:
            return other.id
    # Equal pictures may have unequal hashes: large JPEG 2000 is analysed at a lower resolution,
    # and an earlier release may have rendered and hashed differently.
    deadline = time.monotonic() + seconds
    for other in others:
        if (
            other.id < case.id
            and _same_age(store, case, other)
            and _same_image(store, case, outcome, other, deadline - time.monotonic())
        ):
            return other.id
    return None


def _same_image(store: Store, case: Case, outcome: Outcome, other: Case, seconds: float) -> bool:
    if outcome.picture is None:
        return (other.status, other.reason) == (outcome.status, outcome.reason)
    if other.status not in (Status.ANALYSED, Status.QUEUED, outcome.status):
        return False
    if other.image is None:
        # Expired, with a hash of release 0.1.0 that cannot be computed again: the UID decides.
        return other.birth_date is None and other.picture_hash is not None
    paths = store.spool.path(case.image or ""), store.spool.path(other.image)
    return isolated.same_picture(*paths, seconds)


def _same_age(store: Store, case: Case, other: Case) -> bool:
    births = {_birth_date(store, case), _birth_date(store, other)} - {None}
    return len(births) <= 1 and _whole_years(case) == _whole_years(other)


def _birth_date(store: Store, case: Case) -> str | None:
    """Release 0.1.0 did not record it, but the image has it for as long as that is kept."""
    if case.birth_date is None and case.image:
        with suppress(Unreadable, OSError):
            return Header.of(read_dataset(store.spool.path(case.image), pixels=False)).birth_date
    return case.birth_date


def _whole_years(case: Case) -> int | None:
    """A PACS may add Patient's Age, in whole years, to an image that had only a birth date."""
    return None if case.age_years is None else int(case.age_years)
