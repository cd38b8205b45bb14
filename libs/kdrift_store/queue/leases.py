"""What workers do with jobs. Each step after the claim counts only while its `attempt` is the job's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select, update

from kdrift_core.errors import KdriftError
from kdrift_core.protocol.schemas import Job
from kdrift_store.db.rows import job_row, run_row
from kdrift_store.db.statements import avoid_sorting, insert_if_absent
from kdrift_store.db.tables import jobs, results, runs
from kdrift_store.errors import UnavailableError
from kdrift_store.queue.dependants import shift_waiting, stop_blocked
from kdrift_store.queue.planning import OVERVIEW, plan_jobs
from kdrift_store.queue.results import stored_results
from kdrift_store.store import Store

MAX_ATTEMPTS = 3
MAX_ERROR_LENGTH = 4000

READY = (jobs.c.state == "queued") & (jobs.c.waiting == 0)
"""The jobs that a worker may take."""
ORDER = (jobs.c.requested_at.desc(), jobs.c.turn, jobs.c.run_id)
"""The order in which it takes them. The index `ix_jobs_order` must match."""


@dataclass(frozen=True)
class Claim:
    """A running job, and the revision of its run's manifest."""

    job: Job
    revision: str


def claim(store: Store, worker: str | None = None, *, after: str | None = None) -> Claim | None:
    """Take the first job whose needs have succeeded: the latest request, or else the lowest turn of any run.

    With `after`, a run's id, take the first of the next run that has one, going round by id.
    A job whose result another run has stored meanwhile succeeds on the way.
    """
    start = {"state": "running", "attempt": jobs.c.attempt + 1, "progress": 0, "error": None, "worker": worker}
    take = update(jobs).values(**start, started_at=store.database.now, lease_until=_lease_end(store))
    while True:
        with store.database.write() as connection:
            if (job_id := _lock_first(connection, after)) is None:
                return None
            connection.execute(take.where(jobs.c.id == job_id))
            row = job_row(connection, job_id)
            taken = Claim(Job(**row._asdict()), run_row(connection, row.run_id).revision)
            stored = stored_results(connection, [row.key])
        if not stored:
            return taken
        succeed(store, taken.job, seconds=None, not_applicable=stored[row.key])


def _lock_first(connection: Connection, after: str | None) -> str | None:
    first = select(jobs.c.id).where(READY).order_by(*ORDER).limit(1).with_for_update(skip_locked=True)
    if after is not None:
        waiting = select(jobs.c.run_id).where(READY).order_by(jobs.c.run_id).limit(1)
        run_id = connection.scalar(waiting.where(jobs.c.run_id > after)) or connection.scalar(waiting)
        if job_id := connection.scalar(first.where(jobs.c.run_id == run_id)):
            return job_id
    avoid_sorting(connection)
    return connection.scalar(first)


def has_ready_jobs(store: Store) -> bool:
    """Whether a claim would find a job."""
    with store.database.read() as connection:
        return connection.scalar(select(jobs.c.id).where(READY).limit(1)) is not None


def renew(store: Store, job: Job, progress: float) -> bool:
    """Extend the lease. False means that the job was cancelled, deleted or given to another worker."""
    with store.database.write() as connection:
        renewal = update(jobs).where(_held(job)).values(lease_until=_lease_end(store), progress=progress)
        return connection.execute(renewal).rowcount == 1


def succeed(store: Store, job: Job, *, seconds: float | None, not_applicable: str | None) -> bool:
    """Commit a result that is already in the blob store. Says whether that made other jobs ready."""
    try:
        return _succeed(store, job, seconds, not_applicable)
    except UnavailableError:
        raise
    except KdriftError as error:
        # The jobs that follow from it cannot be planned, as when the run's manifest is lost.
        fail(store, job, str(error))
        return False


def _succeed(store: Store, job: Job, seconds: float | None, not_applicable: str | None) -> bool:
    reason = not_applicable and _storable(not_applicable)
    with _locked(store, _held(job), job.run_id) as (connection, row):
        if row is None:
            return False
        _change(connection, row, state="succeeded", progress=1, seconds=seconds, not_applicable=reason)
        insert_if_absent(connection, results, key=job.key, not_applicable=reason, created_at=store.database.now)
        left = shift_waiting(connection, job.id, -1)
        if job.analysis == OVERVIEW:
            # It tells which task and stage are the worst, and so what else to compute and in which order.
            plan_jobs(store, connection, run_row(connection, job.run_id))
            return True
        return 0 in left


def fail(store: Store, job: Job, error: str) -> None:
    """End a job that would fail the same way again, and those that need it."""
    with _locked(store, _held(job), job.run_id) as (connection, row):
        if row is not None:
            _fail(connection, row, error)


def lose(store: Store, job: Job, cause: str) -> None:
    """Queue a job again after a crash, unless that was its last attempt."""
    with _locked(store, _held(job), job.run_id) as (connection, row):
        if row is not None:
            _lose(connection, row, cause)


def release(store: Store, job: Job, cause: str | None = None) -> None:
    """Hand a job back because its worker is stopping, or for an outage. This does not count against the job."""
    _release(store, _held(job), cause and _storable(f"It goes on by itself once this is mended: {cause}"))


def release_all(store: Store, worker: str) -> None:
    """Hand back whatever a worker holds, also if it does not know that it does."""
    _release(store, (jobs.c.state == "running") & (jobs.c.worker == worker), None)


def expire_leases(store: Store) -> int:
    """Take their jobs from workers that have gone silent, and say how many there were."""
    expired = (jobs.c.state == "running") & (jobs.c.lease_until < store.database.now)
    with store.database.read() as connection:
        found = connection.execute(select(jobs.c.id, jobs.c.run_id).where(expired)).all()
    taken = 0
    for job in found:
        # A worker that froze inside a transaction keeps its locks for a while, and must not hold up the caller.
        with _locked(store, expired & (jobs.c.id == job.id), job.run_id, wait=False) as (connection, row):
            if row is not None:
                _lose(connection, row, "Its worker stopped answering. Check the worker's log and memory.")
                taken += 1
    return taken


@contextmanager
def _locked(
    store: Store, condition: ColumnElement[bool], run_id: str, *, wait: bool = True
) -> Iterator[tuple[Connection, Row[Any] | None]]:
    run = select(runs.c.id).where(runs.c.id == run_id).with_for_update(skip_locked=not wait)
    job = select(jobs).where(condition).with_for_update(skip_locked=not wait)
    with store.database.write() as connection:
        yield connection, connection.execute(job).first() if connection.scalar(run) else None


def _release(store: Store, condition: ColumnElement[bool], error: str | None) -> None:
    with store.database.read() as connection:
        found = connection.scalars(select(jobs.c.run_id).where(condition)).all()
    for run_id in found:
        with _locked(store, condition & (jobs.c.run_id == run_id), run_id) as (connection, row):
            if row is not None:
                _requeue(connection, row, error=error)


def _requeue(connection: Connection, row: Row[Any], **values: Any) -> None:
    _change(connection, row, state="queued", progress=0, **values)
    if row.waiting:
        # A need's result was lost while the job ran, and that need may have stopped since.
        stop_blocked(connection, row.run_id)


def _lose(connection: Connection, row: Row[Any], cause: str) -> None:
    if row.losses + 1 < MAX_ATTEMPTS:
        _requeue(connection, row, losses=row.losses + 1)
    else:
        _fail(connection, row, f"Gave up after {MAX_ATTEMPTS} attempts. {cause}")


def _fail(connection: Connection, row: Row[Any], error: str) -> None:
    _change(connection, row, state="failed", error=_storable(error))
    stop_blocked(connection, row.run_id)


def _change(connection: Connection, row: Row[Any], **values: Any) -> None:
    connection.execute(update(jobs).where(jobs.c.id == row.id).values(values))


def _held(job: Job) -> ColumnElement[bool]:
    return (jobs.c.id == job.id) & (jobs.c.attempt == job.attempt) & (jobs.c.state == "running")


def _lease_end(store: Store) -> ColumnElement[float]:
    return store.database.now + store.settings.lease_seconds


def _storable(text: str) -> str:
    # Messages quote uploaded files, and Postgres refuses NUL and lone surrogates.
    return text[:MAX_ERROR_LENGTH].replace("\0", "\\0").encode(errors="backslashreplace").decode()
