"""Looking up one run, job or user, with an error that a user can act on if there is none."""

import re
import unicodedata
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, select

from kdrift_store.db.tables import jobs, runs, users
from kdrift_store.errors import NotFoundError

# Ids and names come from URLs. They are checked before the query, since Postgres raises an error on a NUL character.
_ID = re.compile("[0-9a-f]{16}")
_RUN_BY_ID = select(runs).where(runs.c.id == bindparam("id"))


def run_row(connection: Connection, run_id: str, *, lock: bool = False) -> Row[Any]:
    """The row of a run. With `lock`, other transactions that lock this run wait until the caller's has ended."""
    query = _RUN_BY_ID.with_for_update() if lock else _RUN_BY_ID
    row = connection.execute(query, {"id": run_id}).first() if _ID.fullmatch(run_id) else None
    if row is None:
        raise NotFoundError(f"There is no run {run_id!r}. `kdrift runs` lists the runs.")
    return row


def job_row(connection: Connection, job_id: str, *extra_columns: ColumnElement[Any]) -> Row[Any]:
    """The row of a job."""
    query = select(jobs, *extra_columns).where(jobs.c.id == job_id)
    row = connection.execute(query).first() if _ID.fullmatch(job_id) else None
    if row is None:
        raise NotFoundError(f"There is no job {job_id!r}. `kdrift jobs RUN` lists a run's jobs.")
    return row


def job_by_key(connection: Connection, run_id: str, key: str) -> Row[Any] | None:
    """The job of a run that computes the result with this key, or None."""
    return connection.execute(select(jobs).where(jobs.c.run_id == run_id, jobs.c.key == key)).first()


def user_row(connection: Connection, name: str) -> Row[Any]:
    """The row of a user."""
    query = select(users).where(users.c.name == unicodedata.normalize("NFC", name))
    row = None if "\0" in name else connection.execute(query).first()
    if row is None:
        raise NotFoundError(f"There is no user {name!r}. `kdrift admin users list` shows the names.")
    return row
