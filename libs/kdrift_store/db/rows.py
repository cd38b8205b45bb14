"""Finding and locking rows.

Every transaction that changes more than one job of a run locks the run's row first. That keeps `waiting`
exact, and rules out deadlocks. A claim and a renewal touch one row each, and take no other lock.
"""

import re
import unicodedata
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, select

from kdrift_core.protocol.schemas import Identity
from kdrift_store.db.tables import jobs, runs, users
from kdrift_store.errors import ForbiddenError, NotFoundError

_ID = re.compile("[0-9a-f]{16}")
_RUN = select(runs).where(runs.c.id == bindparam("id"))


def run_row(connection: Connection, run_id: str, *, lock: bool = False) -> Row[Any]:
    """A run, locked until the transaction ends if `lock` is set."""
    query = _RUN.with_for_update() if lock else _RUN
    if _ID.fullmatch(run_id) and (row := connection.execute(query, {"id": run_id}).first()):
        return row
    raise NotFoundError(f"There is no run {run_id!r}. `kdrift runs` lists the runs.")


def job_row(connection: Connection, job_id: str, *extra: ColumnElement[Any]) -> Row[Any]:
    """A job."""
    if _ID.fullmatch(job_id) and (row := connection.execute(select(jobs, *extra).where(jobs.c.id == job_id)).first()):
        return row
    raise NotFoundError(f"There is no job {job_id!r}. `kdrift jobs RUN` lists a run's jobs.")


def user_row(connection: Connection, name: str) -> Row[Any]:
    """A user."""
    query = select(users).where(users.c.name == unicodedata.normalize("NFC", name))
    if "\0" not in name and (row := connection.execute(query).first()):
        return row
    raise NotFoundError(f"There is no user {name!r}. `kdrift admin users list` shows the names.")


def check_owner(user: Identity, run: Row[Any], verb: str, *others: str | None) -> None:
    """Refuse anyone but the run's owner, `others` and admins."""
    if not user.may_change(run.owner, *others):
        who = f"its owner, {run.owner}, or an admin" if run.owner else "an admin, since it has no owner,"
        raise ForbiddenError(f"Run {run.id}: only {who} may {verb}.")


def job_fields(row: Row[Any]) -> dict[str, Any]:
    """A job's columns and its time left. The row holds the database's clock as `now`."""
    timed = row.state == "running" and row.started_at and row.progress > 0
    left = (row.now - row.started_at) * (1 - row.progress) / row.progress if timed else None
    return row._asdict() | {"seconds_left": left}


def job_by_key(connection: Connection, run_id: str, key: str) -> Row[Any] | None:
    """The job of a run that computes this result, if there is one."""
    return connection.execute(select(jobs).where(jobs.c.run_id == run_id, jobs.c.key == key)).first()


def title(job: Any) -> str:
    """A job as people name it, such as `saliency of T1 at M3`."""
    return job.analysis + (f" of {job.task}" if job.task else "") + (f" at {job.stage}" if job.stage else "")
