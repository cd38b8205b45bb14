"""Connections, transactions and the clock, alike on Postgres and on SQLite."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from sqlalchemy import (
    Connection,
    Double,
    Engine,
    Table,
    create_engine,
    event,
    func,
    literal_column,
    make_url,
    select,
)
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.sql import ColumnElement

from kdrift_store.disk_space import DiskSpace
from kdrift_store.errors import DiskFullError, UnavailableError

_SCHEMA_LOCK = 0x6B647269
OLDEST_SQLITE = (3, 24)
"""The first with ON CONFLICT. So statements use neither RETURNING (3.35) nor NULLS LAST (3.30)."""
_CLOCKS = {
    "postgresql": "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS DOUBLE PRECISION)",
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
}


class Database:
    """A pool of connections to Postgres or SQLite."""

    def __init__(self, url: str) -> None:
        is_file = url.startswith("sqlite:///")
        self._file = Path(url.removeprefix("sqlite:///")) if is_file else None
        self._engine = _sqlite(self._file) if self._file else _postgres(url)
        # On SQLite, a transaction that reads first cannot wait for the write lock later, so a writer takes it at once.
        self._writer = self._engine.execution_options(begin="BEGIN IMMEDIATE")
        # Postgres shows each statement the latest state anyway, so BEGIN and COMMIT would only be two more trips.
        self._reader = self._engine if is_file else self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self.now: ColumnElement[float] = literal_column(_CLOCKS[self._engine.name], Double)
        """The database's clock, in seconds since 1970. Workers' own clocks may disagree."""

    def read(self) -> AbstractContextManager[Connection]:
        """A connection that changes nothing and waits for nobody."""
        return self._transaction(self._reader)

    def snapshot(self) -> AbstractContextManager[Connection]:
        """The same, but it sees all tables as of one moment."""
        level = {"isolation_level": "REPEATABLE READ"} if self._engine.name == "postgresql" else {}
        return self._transaction(self._engine.execution_options(**level))

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that commits unless it raises. On SQLite it excludes every other writer."""
        return self._transaction(self._writer)

    @contextmanager
    def _transaction(self, engine: Engine) -> Iterator[Connection]:
        try:
            with engine.begin() as connection:
                yield connection
        except PoolTimeoutError as error:
            raise UnavailableError("The database is too busy to answer. Try again in a moment.") from error
        except DBAPIError as error:
            # Postgres ends the session of a process that froze with an error of another class.
            if not (isinstance(error, OperationalError) or error.connection_invalidated):
                raise
            cause = str(error.orig).partition("\n")[0]
            if "disk is full" in cause or "No space left" in cause:
                raise DiskFullError(
                    "The database's disk is full. Make room on it, or run `kdrift admin collect --now`."
                ) from error
            raise UnavailableError(
                f"The database does not work ({cause}). Check that it is up, and KDRIFT_DATABASE_URL."
            ) from error

    def migrate(self) -> None:
        """Bring the schema up to date. Services that start together take turns."""
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "kdrift_store.db:migrations")
        with self.write() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise UnavailableError(
                    f"The database was written by a later release ({error}). Upgrade KnowledgeDrift."
                ) from error

    def space(self) -> DiskSpace | None:
        """Of the disk under SQLite. Postgres does not tell."""
        return DiskSpace.of(self._file.parent) if self._file else None

    def checkpoint(self, *, wait: bool = False) -> None:
        """Copy SQLite's latest changes from its `-wal` file into the main one, so that this is whole by itself.

        With `wait`, it waits for other connections, and empties the `-wal` file.
        """
        if self._file:
            self._outside_transaction(f"PRAGMA wal_checkpoint({'TRUNCATE' if wait else 'PASSIVE'})")

    def compact(self, table: Table) -> None:
        """Rewrite a table's file, so that no trace of its deleted and replaced rows stays in it."""
        self._outside_transaction("VACUUM" if self._file else f"VACUUM FULL {table.name}")
        self.checkpoint(wait=True)

    def _outside_transaction(self, statement: str) -> None:
        with self._transaction(self._reader.execution_options(begin=None)) as connection:
            connection.exec_driver_sql(statement).close()

    def close(self) -> None:
        """Close the connections."""
        self._engine.dispose()


def _postgres(url: str) -> Engine:
    return create_engine(
        make_url(url).set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        # An overflow is closed after each use. A busy API would have Postgres start a process for every request.
        pool_size=15,
        max_overflow=0,
        pool_use_lifo=True,
        hide_parameters=True,
        connect_args={
            "connect_timeout": 5,
            # A process that freezes inside a transaction must not keep its locks.
            "options": "-c idle_in_transaction_session_timeout=120s",
            # Nor may a server whose machine has vanished keep a query waiting for hours.
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 3,
            "tcp_user_timeout": 30_000,
        },
    )


def _sqlite(path: Path) -> Engine:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise UnavailableError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and KnowledgeDrift needs "
            f"{OLDEST_SQLITE[0]}.{OLDEST_SQLITE[1]} or later. Use a Python with a newer one, such as conda's."
        )
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    # SQLite gives its `-wal` and `-shm` files the permissions of this one.
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    engine = create_engine(
        make_url("sqlite://").set(database=str(path)), hide_parameters=True, connect_args={"timeout": 30}
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA foreign_keys = ON")
        # The switch to WAL fails, rather than waits, if another process makes it at the same time.
        with path.with_name(f"{path.name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            connection.execute("PRAGMA journal_mode = WAL")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if statement := connection.get_execution_options().get("begin", "BEGIN"):
            connection.exec_driver_sql(statement)

    return engine
