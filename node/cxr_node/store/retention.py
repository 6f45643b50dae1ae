"""Removing old files. Rows of cases, labelled images and the audit trail are never removed."""

from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import delete, exists, select, update

from cxr_node.status import Status
from cxr_node.store import Store, audit, ownership
from cxr_node.store.tables import IS_LABELLED, Case, Delivery, HeatMaps, Job, Result, now

_BATCH = 200


def expire(store: Store, days: float) -> bool:
    """Remove one batch of files older than this. Return whether there may be more."""
    cutoff = now() - timedelta(days=days)
    if _expire_cases(store, cutoff):
        return True
    for folder in store.spool.root.iterdir():
        # A day's margin keeps this away from files whose rows are not committed yet.
        if folder.is_dir() and folder.name < f"{cutoff - timedelta(days=1):%Y-%m-%d}":
            _remove_orphans(store, folder)
    return False


def _expire_cases(store: Store, cutoff: datetime) -> bool:
    expired = select(Case.id, Case.image).where(
        Case.image < f"{cutoff + timedelta(days=1):%Y-%m-%d}",  # Names start with the day.
        Case.received_at < cutoff,
        ~IS_LABELLED,
        Case.status != Status.QUARANTINED,
        ~exists().where(Job.case_id == Case.id),
        ~exists().where(Delivery.case_id == Case.id, Delivery.due_at.is_not(None)),
    )
    # This order keeps SQLite on the index of images. That of dates holds every case there ever was.
    batch = expired.order_by(Case.image).limit(_BATCH)
    with store.db.write() as session:
        rows = session.execute(batch.with_for_update(skip_locked=True)).all()
        if not rows:
            return False
        ids = [row.id for row in rows]
        files = [row.image for row in rows]
        files += session.scalars(select(Result.file).where(Result.case_id.in_(ids)))
        session.execute(update(Case).where(Case.id.in_(ids)).values(image=None))
        results = update(Result).where(Result.case_id.in_(ids))
        session.execute(results.values(file=None, message=None))
        session.execute(delete(HeatMaps).where(HeatMaps.case_id.in_(ids)))
        audit.record(session, audit.NODE, "expired", cases=ids)
    for name in filter(None, files):
        store.spool.remove(name)
    return True


def _remove_orphans(store: Store, folder: Path) -> None:
    """Remove what a crash left between writing a file and committing its row."""
    names = [f"{folder.name}/{path.name}" for path in folder.glob("*.dcm")]
    for start in range(0, len(names), _BATCH):
        batch = names[start : start + _BATCH]
        with store.db.read() as session:
            ownership.check(session, store.spool.root.parent)  # In case it was emptied meanwhile.
            kept = set(session.scalars(select(Case.image).where(Case.image.in_(batch))))
            kept.update(session.scalars(select(Result.file).where(Result.file.in_(batch))))
        for name in set(batch) - kept:
            store.spool.remove(name)
    with suppress(OSError):  # It still holds labelled or undelivered cases.
        folder.rmdir()
