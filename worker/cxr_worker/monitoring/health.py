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
from cxr_node.store.tables import Heartbeat, now
from cxr_node.threads import Loop

_BEAT_SECONDS = 5
_SILENCE = timedelta(seconds=4 * _BEAT_SECONDS)


class Role(StrEnum):
    LISTENER = "listener"
    WORKER = "worker"
    WEB = "web"
    TRAINER = "trainer"


def check_disk(settings: Settings, store: Store) -> None:
    if store.spool.free_bytes() < settings.listener.min_free_mb << 20:
        raise Unavailable("free space is below listener.min_free_mb, so images are refused")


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
    recent = Heartbeat.seen_at > now() - _SILENCE
    return list(session.scalars(select(Heartbeat).where(Heartbeat.role == role, recent)))


def problems(store: Store) -> dict[str, str]:
    """What keeps the node from receiving or analysing, by part. Empty when it is ready."""
    try:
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
