"""Whether the node can do its job, as told through the database by every process."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from enum import StrEnum

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from cxr_node.faults import Unavailable
from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_node.store.database import Database
from cxr_node.store.tables import (
    AuditEntry,
    Case,
    Delivery,
    Heartbeat,
    HeatMaps,
    Job,
    Policy,
    Result,
    now,
)
from cxr_node.threads import Loop
from cxr_worker.monitoring import certificates

_BEAT_SECONDS = 5
_SILENCE = timedelta(seconds=4 * _BEAT_SECONDS)
# Each study uses the ends of these tables, so damage there stops the node.
_NEWEST_ROWS = [
    select(key).order_by(key.desc()).limit(1)
    for table in (Case, Job, HeatMaps, Result, Delivery, Policy, AuditEntry)
    for key in table.__table__.primary_key
]


class Role(StrEnum):
    LISTENER = "listener"
    WORKER = "worker"
    WEB = "web"
    TRAINER = "trainer"


def check_disk(settings: Settings, store: Store) -> None:
    """Raise Unavailable unless the spool can take an image."""
    _check_writable(store)
    if store.spool.free_bytes() < settings.listener.min_free_mb << 20:
        raise Unavailable("free space is below listener.min_free_mb, so images are refused")


def check_store(store: Store) -> None:
    """Raise Unavailable unless results can be stored, as they still can in the disk's reserve."""
    _check_database(store.db)
    _check_writable(store)


def listener_check(settings: Settings, store: Store) -> Callable[[], None]:
    """Return a function that raises Unavailable while this process would refuse images."""
    loaded = certificates.of_listener(settings)  # A file that is renewed counts from a restart.

    def check() -> None:
        _check_database(store.db)
        check_disk(settings, store)
        for certificate in loaded:
            if not certificate.is_valid:
                raise Unavailable(str(certificate))
        store.intake_failures.check()

    return check


def _check_writable(store: Store) -> None:
    try:
        store.spool.check_writable()
    except OSError as error:
        raise Unavailable(f"cannot write to the spool: {error.strerror}") from error


def _check_database(db: Database) -> None:
    with db.read() as session:
        for query in _NEWEST_ROWS:
            session.connection().scalar(query)
    if db.damage:
        raise Unavailable(db.damage)


@contextmanager
def beating(store: Store, role: Role, check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keep recording that this process is alive, and what `check` finds wrong with it."""
    process = f"{socket.gethostname()}:{os.getpid()}"

    def beat() -> None:
        error = None
        try:
            check()
        except Unavailable as cause:
            error = str(cause)
        with store.db.write(durable=False) as session:
            session.merge(Heartbeat(process=process, role=role, seen_at=now(), error=error))

    with store.db.write(durable=False) as session:
        session.execute(delete(Heartbeat).where(Heartbeat.seen_at < now() - timedelta(days=1)))
    try:
        with Loop(f"{role} heartbeat", beat, _BEAT_SECONDS):
            yield
    finally:
        with suppress(Unavailable), store.db.write(durable=False) as session:
            session.execute(delete(Heartbeat).filter_by(process=process, role=role))


def living(session: Session, role: Role) -> list[Heartbeat]:
    """The processes in this role that were heard from just now."""
    # One from the future died before the clock was set back.
    recent = Heartbeat.seen_at.between(now() - _SILENCE, now() + _SILENCE)
    return list(session.scalars(select(Heartbeat).where(Heartbeat.role == role, recent)))


def problems(store: Store) -> dict[str, str]:
    """What keeps the node from receiving or analysing, by part. Empty when it is ready."""
    try:
        _check_database(store.db)
        with store.db.read() as session:
            beats = {role: living(session, role) for role in (Role.LISTENER, Role.WORKER)}
    except Unavailable as error:
        return {"database": str(error)}
    return {role: trouble for role, found in beats.items() if (trouble := _trouble(role, found))}


def check_this_host(db: Database, role: Role) -> None:
    """Raise Unavailable unless a process in this role is alive and well on this host."""
    with db.read() as session:
        beats = living(session, role)
    here = [beat for beat in beats if beat.process.rpartition(":")[0] == socket.gethostname()]
    if trouble := _trouble(role, here):
        raise Unavailable(trouble)


def _trouble(role: Role, beats: list[Heartbeat]) -> str | None:
    if not beats:
        return f"no {role} is running"
    return beats[0].error if all(beat.error for beat in beats) else None
