"""How SQLAlchemy connects to Postgres and to SQLite."""

import fcntl
import sqlite3
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, Engine, create_engine, event, make_url

from kdrift_store.errors import UnavailableError

OLDEST_SQLITE = (3, 24)
"""The first version with ON CONFLICT. To support it, no statement uses RETURNING (3.35) or NULLS LAST (3.30)."""


def postgres_engine(url: str) -> Engine:
    """A pool of connections to Postgres."""
    return create_engine(
        make_url(url).set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        # The pool has a fixed size. Overflow connections are closed after each use, so under load Postgres would
        # have to start a process for every request.
        pool_size=15,
        max_overflow=0,
        pool_use_lifo=True,
        hide_parameters=True,
        connect_args={
            "connect_timeout": 5,
            # A process that freezes inside a transaction must not keep its locks for ever.
            "options": "-c idle_in_transaction_session_timeout=120s",
            # If the database's machine vanishes, TCP's defaults would keep a query waiting for hours.
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 3,
            "tcp_user_timeout": 30_000,
        },
    )


def sqlite_engine(path: Path) -> Engine:
    """A pool of connections to a SQLite file in write-ahead log (WAL) mode. The file is created if it is absent.

    The execution option `begin` is the statement that starts a transaction. None starts no transaction.
    """
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        major, minor = OLDEST_SQLITE
        raise UnavailableError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and KnowledgeDrift needs "
            f"{major}.{minor} or later. Use a Python with a newer one, such as conda's."
        )
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    # Create the file as private. SQLite gives its `-wal` and `-shm` files the same permissions.
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    engine = create_engine(
        make_url("sqlite://").set(database=str(path)), hide_parameters=True, connect_args={"timeout": 30}
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # Stop Python's driver from starting transactions by itself, since `begin` below starts them.
        connection.isolation_level = None
        connection.execute("PRAGMA foreign_keys = ON")
        # If two processes switch to WAL mode at the same time, one fails instead of waiting. So they take turns.
        with path.with_name(f"{path.name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            connection.execute("PRAGMA journal_mode = WAL")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if statement := connection.get_execution_options().get("begin", "BEGIN"):
            connection.exec_driver_sql(statement)

    return engine
