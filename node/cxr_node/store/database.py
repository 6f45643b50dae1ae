"""Transactions on SQLite or PostgreSQL, and the migration of their schema."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Engine, create_engine, event, exc, make_url
from sqlalchemy.orm import Session

from cxr_node.faults import SetupError, Unavailable
from cxr_node.settings import Settings
from cxr_node.store import wal_race

SQLITE_FILE = "cxr-triage.db"
_TIMEOUT_SECONDS = 10
_NOT_SET_UP = ("42P01", "42501")  # PostgreSQL's codes for a missing table and a missing grant
_CORRUPT = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002")  # The last two are PostgreSQL's.
# The last is how PostgreSQL speaks as a standby, or when it has ended an idle transaction.
_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError)


class Database:
    """Every failure that may pass (server down, disk full, lock held) is raised as Unavailable."""

    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _sqlite(url) if self.is_sqlite else _postgresql(url)
        self.damage: str | None = None  # Once seen it stands, since only a restore mends it.
        # SQLite has one writer, and makes the others sleep. Threads queue faster on a lock.
        self._writer: AbstractContextManager[Any] = (
            threading.Lock() if self.is_sqlite else nullcontext()
        )

    @contextmanager
    def read(self) -> Iterator[Session]:
        """A session that takes no write lock."""
        try:
            with Session(self.engine, expire_on_commit=False) as session:
                yield session
        except exc.DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorname" if self.is_sqlite else "sqlstate", None)
            if code and code.startswith(_CORRUPT):
                self.damage = f"the database is damaged: {_cause(error)}"
                raise Unavailable(self.damage) from error
            if isinstance(error, _OUTAGES) or code in _NOT_SET_UP:
                raise Unavailable(f"database: {_cause(error)}") from error
            raise
        except exc.TimeoutError as error:
            raise Unavailable("database: every connection is busy") from error

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Session]:
        """One transaction. If not `durable`, it outlives this process but maybe not a power cut."""
        with self._writer, self._among_processes(), self.read() as session, session.begin():
            run = session.connection().exec_driver_sql
            if self.is_sqlite:
                run(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                # Taking the lock first lets a writer wait, where a reader that upgrades would fail.
                run("BEGIN IMMEDIATE")
            elif not durable:
                run("SET LOCAL synchronous_commit=off")
            yield session

    def _among_processes(self) -> AbstractContextManager[None]:
        if self.is_sqlite and wal_race.AFFECTED:
            return wal_race.sole_writer(str(self.engine.url.database), _TIMEOUT_SECONDS)
        return nullcontext()

    def check_every_page(self) -> None:
        """Raise Unavailable if SQLite's file is damaged. PostgreSQL has its own tools for that."""
        if self.is_sqlite:
            with self.read() as session:
                answer = session.connection().exec_driver_sql("PRAGMA integrity_check(1)").scalar()
            if answer != "ok":
                raise Unavailable(f"the database is damaged: {str(answer).splitlines()[-1]}")

    def migrate(self, check: Callable[[Session], None] = lambda _: None) -> None:
        """Bring the schema to this release. If `check` then raises, nothing is changed."""
        config = Config()
        config.set_main_option("script_location", "cxr_node.store:migrations")
        try:
            with self.write() as session:
                config.attributes["connection"] = connection = session.connection()
                if not self.is_sqlite:
                    from cxr_node.store.postgresql import begin_migration

                    begin_migration(connection)
                command.upgrade(config, "head")
                check(session)
        except CommandError as error:
            raise SetupError(f"the database is from a later release: {error}") from error
        except exc.DatabaseError as error:
            raise SetupError(f"cannot use the database: {_cause(error)}") from error


def _cause(error: exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        file = settings.data_dir / SQLITE_FILE
        if not file.exists():  # Closing a file drops this process's SQLite locks on it.
            file.touch(mode=0o600)
        return URL.create("sqlite", database=str(file))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError) as error:
        raise SetupError("database_url is not a URL") from error
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and Path(url.database or "").is_absolute():
        return url
    raise SetupError("database_url must be postgresql://... or sqlite:////absolute/path")


_POOL: dict[str, Any] = {
    "hide_parameters": True,
    "pool_size": 8,
    "max_overflow": 16,
    "pool_timeout": _TIMEOUT_SECONDS,
    "pool_use_lifo": True,
}


def _sqlite(url: URL) -> Engine:
    options = {"timeout": _TIMEOUT_SECONDS, "isolation_level": None}
    engine = create_engine(url, connect_args=options, **_POOL)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine


def _postgresql(url: URL) -> Engine:
    from cxr_node.store.postgresql import engine  # An embedded node need not load its driver.

    return engine(url, _TIMEOUT_SECONDS, **_POOL)
