"""Connections to PostgreSQL on which nothing waits for ever."""

from typing import Any

import psycopg
from sqlalchemy import URL, Connection, Engine, create_engine, event

_MIGRATION_LOCK = 0x435852


class _Bounded(psycopg.Connection[Any]):
    """A frozen server enforces no time-out of its own, while its kernel keeps TCP content."""

    deadline: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.deadline)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError("the server does not answer") from None


def engine(url: URL, seconds: int, **pool: Any) -> Engine:
    """`seconds` bounds connecting. A statement has three times as long."""
    limit = seconds * 1000
    options = {
        "connect_timeout": seconds,
        # A server that vanishes sends nothing, so TCP itself has to give up.
        "tcp_user_timeout": limit,
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "client_encoding": "utf8",
        "options": f"-c statement_timeout={3 * limit} -c timezone=UTC "
        f"-c idle_in_transaction_session_timeout={6 * limit}",
    }
    created = create_engine(url, connect_args=options, pool_pre_ping=True, **pool)

    @event.listens_for(created, "do_connect")
    def connect(_dialect: object, _record: object, arguments: Any, keywords: Any) -> _Bounded:
        connection = _Bounded.connect(*arguments, **keywords)
        connection.deadline = 3.5 * seconds
        return connection

    @event.listens_for(created, "checkin")
    def restore_deadline(connection: _Bounded | None, _record: object) -> None:
        if connection:
            connection.deadline = 3.5 * seconds

    return created


def begin_migration(connection: Connection) -> None:
    """Wait for any other process that migrates, and lift this transaction's time limits."""
    driver = connection.connection.driver_connection
    assert isinstance(driver, _Bounded)
    driver.deadline = None
    connection.exec_driver_sql("SET LOCAL statement_timeout=0")
    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
