"""A few numbers about every case, in memory, so that any filter or chart is one pass of NumPy.

The audit trail says which cases have changed, so receiving and analysing do nothing for it. It
holds no patient identity, and its file only spares a restart from reading every case again.
"""

import json
import threading
import time
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, bindparam, case, func, select
from sqlalchemy.orm import Session

from cxr_admin_ui.web.pacing import Pacer
from cxr_models.classes import CLASSES
from cxr_node.dicom.header import ADULT_AGE
from cxr_node.status import Status
from cxr_node.store import audit
from cxr_node.store.database import Database
from cxr_node.store.tables import AuditEntry, Case, now

type Mask = NDArray[np.bool_]
type Column = NDArray[Any]

STATUSES = {status: number for number, status in enumerate(Status, 1)}
LABELS = {None: 0} | {label: number for number, label in enumerate(CLASSES, 1)}
_BATCH = 2000
_BLOCK = 1 << 16
_TIMED = timedelta(days=2)
_UNSAVED_ENTRIES = 20_000


@dataclass(frozen=True)
class Facts:
    """Columns of equal length. In the index a case's place is its id, and a gap is all zeros."""

    status: Column  #: of STATUSES
    label: Column  #: of LABELS
    flagged: Column
    covid19_named: Column
    models_disagree: Column
    child: Column
    backfilled: Column
    day: Column  #: the ordinal of the local date of receipt
    received: Column  #: Unix time
    seconds: Column  #: of recent cases, to the first delivery or, with none, to the outcome
    score: Column
    covid19_score: Column
    sender: Column  #: a place in `names`, as are the next two
    device: Column
    version: Column

    def columns(self) -> dict[str, Column]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __getitem__(self, which: Mask | slice) -> Facts:
        places = which if isinstance(which, slice) else np.flatnonzero(which)
        return Facts(**{name: column[places] for name, column in self.columns().items()})

    def __len__(self) -> int:
        return len(self.status)

    def are(self, *statuses: Status) -> Mask:
        return np.asarray(np.logical_or.reduce([self.status == STATUSES[s] for s in statuses]))

    @property
    def analysed(self) -> Mask:
        return self.are(Status.ANALYSED)

    @property
    def judged(self) -> Mask:
        """Both the models and a reviewer have had their say."""
        return np.asarray(self.analysed & (self.label > 0))

    @property
    def diseased(self) -> Mask:
        return np.asarray(self.label > LABELS["normal"])


def blocks(column: Column) -> Iterator[slice]:
    """For work whose temporaries are wide: each server thread's heap stays as large as it got."""
    return (slice(start, start + _BLOCK) for start in range(0, len(column), _BLOCK))


_TYPES = "u1 u1 ? ? ? ? ? i4 u4 f4 f4 f4 i4 i4 i4"


class CaseIndex:
    def __init__(self, db: Database, file: Path) -> None:
        self._db, self._file = db, file
        self._lock = threading.Lock()
        self._pacer = Pacer(db)
        self._facts, self._length = Facts(*(np.zeros(1, kind) for kind in _TYPES.split())), 1
        self.names, self._places = [""], {"": 0}
        self._opened = False
        self._scanned = 0  # Every case up to this one has been read.
        self._reached = self._saved = 0  # In the audit trail.

    def facts(self) -> Facts:
        """Every case, as of now. Read-only to the caller."""
        with self._lock, self._db.read() as session:
            while self._advance(session):
                pass
            return self._facts[: self._length]

    def keep_up(self) -> bool:
        """For a background thread, so that no page has much to catch up on. True while behind."""
        with self._lock, self._db.read() as session:
            behind = self._advance(session)
        if behind:
            self._pacer.give_way()
        elif self._reached - self._saved >= _UNSAVED_ENTRIES:
            self._save()
        return behind

    def _save(self) -> None:
        with self._lock, self._db.read() as session:
            facts, reached = self._facts[: self._length], self._reached
            about = json.dumps([reached, _stamp(session, reached), self.names])
            draft = self._file.with_name(f"{self._file.name}.{uuid.uuid4().hex}")
            try:
                with draft.open("wb") as file:
                    np.savez(file, allow_pickle=False, about=about, **facts.columns())
                draft.replace(self._file)
            finally:
                draft.unlink(missing_ok=True)
        self._saved = reached

    def place(self, name: str) -> int:
        """What stands for a sender, device or version in its column. If unknown, nothing has it."""
        return self._places.get(name, -1)

    def names_in(self, column: Column) -> list[str]:
        seen = {p for part in blocks(column) for p in np.flatnonzero(np.bincount(column[part]))}
        return sorted(self.names[place] for place in seen if place)

    def _advance(self, session: Session) -> bool:
        """Read a batch of new cases and one of changed ones. Return whether more are left."""
        end, newest = audit.length(session), session.scalar(select(func.max(Case.id))) or 0
        if not self._opened:
            if not self._load(session):
                self._reached = end  # Reading every case covers all that has happened so far.
            self._opened = True
        if self._scanned < newest:
            stop = min(self._scanned + _BATCH, newest)
            self._read(session, Case.id.between(self._scanned + 1, stop))
            self._scanned = stop
        if self._reached < end:
            stop = min(self._reached + _BATCH, end)
            lately = AuditEntry.id.between(self._reached + 1, stop)
            self._read(session, Case.id.in_(select(AuditEntry.case_id).where(lately)))
            self._reached = stop
        return self._scanned < newest or self._reached < end

    def _load(self, session: Session) -> bool:
        """Take the file's word only if it was made from this very trail, in this time zone."""
        damaged = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
        with suppress(*damaged), self._file.open("rb") as file, np.load(file) as saved:
            reached, stamp, names = json.loads(str(saved["about"]))
            if stamp == _stamp(session, reached):
                self._facts = Facts(**{each.name: saved[each.name] for each in fields(Facts)})
                self._length, self.names = len(self._facts), names
                self._places = {name: place for place, name in enumerate(names)}
                self._scanned, self._reached, self._saved = self._length - 1, reached, reached
                return True
        return False

    def _read(self, session: Session, which: ColumnElement[bool]) -> None:
        rows = session.connection().execute(_QUERY.where(which), {"since": now() - _TIMED}).all()
        if not rows:
            return
        ids = [row.id for row in rows]
        self._length = max(self._length, max(ids) + 1)
        if self._length > len(self._facts):
            room = self._length + self._length // 8 - len(self._facts)
            self._facts = Facts(*(np.pad(c, (0, room)) for c in self._facts.columns().values()))
        values = zip(*map(self._values_of, rows), strict=True)
        for column, new in zip(self._facts.columns().values(), values, strict=True):
            column[ids] = new

    def _values_of(self, row: Sequence[Any]) -> tuple[float, ...]:
        _, status, label, finding, disagree, age, backfilled, received, done = row[:9]
        pneumonia, covid19, *names = row[9:]
        return (
            STATUSES[status],
            LABELS[label],
            finding not in (None, "none"),
            finding == "covid19",
            bool(disagree),
            age is not None and age < ADULT_AGE,
            backfilled,
            received.astimezone().toordinal(),
            received.timestamp(),
            (done - received).total_seconds() if done else np.nan,
            (pneumonia or 0) + (covid19 or 0),
            covid19 or 0,
            *(self._place_for(name or "") for name in names),
        )

    def _place_for(self, name: str) -> int:
        if name not in self._places:
            self.names.append(name)
            self._places[name] = len(self.names) - 1
        return self._places[name]


def _first_time(action: str) -> ColumnElement[Any]:
    """From the trail, since a resend or a second analysis overwrites the times in other tables."""
    return func.min(case((AuditEntry.action == action, AuditEntry.at)))


_FIRST_RESULT = (
    select(func.coalesce(_first_time("delivered"), _first_time(Status.ANALYSED)))
    .where(AuditEntry.case_id == Case.id)
    .scalar_subquery()
)
_QUERY = select(
    Case.id,
    Case.status,
    Case.label,
    Case.finding,
    Case.models_disagree,
    Case.age_years,
    Case.backfilled,
    Case.received_at,
    case((Case.received_at > bindparam("since"), _FIRST_RESULT)),
    Case.pneumonia_score,
    Case.covid19_score,
    Case.caller,
    Case.device,
    Case.model_version,
)


def _stamp(session: Session, entry: int) -> str:
    digest = session.scalar(select(AuditEntry.hash).filter_by(id=entry))
    return f"{digest} {time.tzname} {time.timezone} {_TYPES} {list(STATUSES)}"
