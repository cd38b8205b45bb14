"""Transactions, migrations and the clock, with one interface for Postgres and SQLite."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import (
    Connection,
    Double,
    Engine,
    Table,
    func,
    literal_column,
    select,
)
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.sql import ColumnElement

from kdrift_store.db.engines import postgres_engine, sqlite_engine
from kdrift_store.disk_space import DiskSpace
from kdrift_store.errors import DiskFullError, UnavailableError

_SCHEMA_LOCK = 0x6B647269
"""The key of the Postgres advisory lock that a migration holds."""
_CLOCKS = {
    "postgresql": "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS DOUBLE PRECISION)",
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
}


class Database:
    """A pool of connections to Postgres or SQLite."""

    def __init__(self, url: str) -> None:
        is_file = url.startswith("sqlite:///")
        self._file = Path(url.removeprefix("sqlite:///")) if is_file else None
        self._engine = sqlite_engine(self._file) if self._file else postgres_engine(url)
        # A SQLite transaction that has already read cannot wait for the write lock, so writers take it at the start.
        self._writer = self._engine.execution_options(begin="BEGIN IMMEDIATE")
        # On Postgres each statement sees the latest commits anyway, so BEGIN and COMMIT would only add round trips.
        self._reader = self._engine if is_file else self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self.now: ColumnElement[float] = literal_column(_CLOCKS[self._engine.name], Double)
        """The database's clock, in seconds since 1970. Leases use it, since workers' clocks may disagree."""

    def read(self) -> AbstractContextManager[Connection]:
        """A connection for reading. It does not wait for writers."""
        return self._transaction(self._reader)

    def snapshot(self) -> AbstractContextManager[Connection]:
        """A connection for reading, on which all queries see the database as it was at one moment."""
        level = {"isolation_level": "REPEATABLE READ"} if self._engine.name == "postgresql" else {}
        return self._transaction(self._engine.execution_options(**level))

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that commits unless the block raises. On SQLite it excludes every other writer."""
        return self._transaction(self._writer)

    @contextmanager
    def _transaction(self, engine: Engine) -> Iterator[Connection]:
        try:
            with engine.begin() as connection:
                yield connection
        except PoolTimeoutError as error:
            raise UnavailableError("The database is too busy to answer. Try again in a moment.") from error
        except DBAPIError as error:
            # When Postgres has ended a frozen process's session, the error is no `OperationalError`, but is an outage.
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
        """The space on the disk that holds the SQLite file. None for Postgres, which does not report it."""
        return DiskSpace.of(self._file.parent) if self._file else None

    def checkpoint(self, *, wait: bool = False) -> None:
        """Copy SQLite's latest changes from its `-wal` file into the main file, which is then complete by itself.

        With `wait`, also wait for other connections and empty the `-wal` file. On Postgres this does nothing.
        """
        if self._file:
            mode = "TRUNCATE" if wait else "PASSIVE"
            self._outside_transaction(f"PRAGMA wal_checkpoint({mode})")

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
