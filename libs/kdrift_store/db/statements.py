"""Statements that need care to work on both Postgres and SQLite."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, Table
from sqlalchemy.dialects import postgresql, sqlite

VALUES_PER_QUERY = 900
"""SQLite before 3.32 allows only 999 bound values in one statement."""


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT in the connection's dialect, to which the caller adds an ON CONFLICT clause."""
    return postgresql.insert(table) if connection.dialect.name == "postgresql" else sqlite.insert(table)


def insert_if_absent(connection: Connection, table: Table, **values: Any) -> bool:
    """Insert a row unless one of its unique values is taken, and return whether it was inserted."""
    statement = upsert(connection, table).values(values).on_conflict_do_nothing()
    return connection.execute(statement.execution_options(preserve_rowcount=True)).rowcount == 1


def rows_with(
    connection: Connection, query: Select[Any], column: ColumnElement[Any], values: Sequence[str]
) -> Iterator[Row[Any]]:
    """The rows of `query` whose `column` is in `values`. A long list of values is split over several statements."""
    for start in range(0, len(values), VALUES_PER_QUERY):
        yield from connection.execute(query.where(column.in_(values[start : start + VALUES_PER_QUERY])))


def avoid_sorting(connection: Connection) -> None:
    """Make Postgres serve ORDER BY from an index until the transaction ends.

    With outdated table statistics, its query planner would sort all matching rows instead.
    """
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL enable_sort = off")
