"""What workers do with jobs: claim one, renew its lease, and record how it ended.

A worker holds a job under a lease (Gray and Cheriton, 1989). If the lease expires, the job is queued again.
Each claim increments the job's `attempt`, and every later step has an effect only if that number is unchanged. So a
worker that has lost its job cannot change it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select, update

from kdrift_core.errors import KdriftError
from kdrift_core.protocol.schemas import Job
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_store.db.rows import job_row, run_row
from kdrift_store.db.statements import avoid_sorting, insert_if_absent
from kdrift_store.db.tables import jobs, results, runs
from kdrift_store.errors import UnavailableError
from kdrift_store.queue.dependants import shift_waiting, stop_blocked
from kdrift_store.queue.planning import plan_jobs
from kdrift_store.queue.results import stored_results
from kdrift_store.store import Store

MAX_ATTEMPTS = 3
MAX_ERROR_LENGTH = 4000

READY = (jobs.c.state == "queued") & (jobs.c.waiting == 0)
"""The jobs that a worker may take."""
ORDER = (jobs.c.requested_at.desc(), jobs.c.turn, jobs.c.run_id)
"""The order in which workers take ready jobs. The index `ix_jobs_order` must match."""


@dataclass(frozen=True)
class Claim:
    """A running job, and the revision of its run's manifest."""

    job: Job
    revision: str


def claim(store: Store, worker: str | None = None, *, after: str | None = None) -> Claim | None:
    """Start the next ready job: the most recently requested one, or else the one with the lowest turn of any run.

    If `after` is a run's id, take a job from the next run by id that has a ready job, for round-robin scheduling.
    A job whose result is already stored, as by another run, is marked as succeeded and skipped.
    """
    take = update(jobs).values(
        state="running",
        attempt=jobs.c.attempt + 1,
        progress=0,
        error=None,
        worker=worker,
        started_at=store.database.now,
        lease_until=_lease_end(store),
    )
    while True:
        with store.database.write() as connection:
            job_id = _lock_first(connection, after)
            if job_id is None:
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
        first_run = select(jobs.c.run_id).where(READY).order_by(jobs.c.run_id).limit(1)
        run_id = connection.scalar(first_run.where(jobs.c.run_id > after)) or connection.scalar(first_run)
        if job_id := connection.scalar(first.where(jobs.c.run_id == run_id)):
            return job_id
    avoid_sorting(connection)
    return connection.scalar(first)


def has_ready_jobs(store: Store) -> bool:
    """Whether a claim would find a job."""
    with store.database.read() as connection:
        return connection.scalar(select(jobs.c.id).where(READY).limit(1)) is not None


def renew(store: Store, job: Job, progress: float) -> bool:
    """Extend the lease and save the progress. Returns False if the job was cancelled, deleted or reassigned."""
    with store.database.write() as connection:
        renewal = update(jobs).where(_held(job)).values(lease_until=_lease_end(store), progress=progress)
        return connection.execute(renewal).rowcount == 1


def succeed(store: Store, job: Job, *, seconds: float | None, not_applicable: str | None) -> bool:
    """Mark a job as succeeded, once its result is in the blob store. Returns whether other jobs became ready."""
    try:
        return _succeed(store, job, seconds, not_applicable)
    except UnavailableError:
        raise
    except KdriftError as error:
        # Planning the run's further jobs failed, for example because the run's manifest is lost.
        fail(store, job, str(error))
        return False


def _succeed(store: Store, job: Job, seconds: float | None, not_applicable: str | None) -> bool:
    reason = not_applicable and _storable(not_applicable)
    with _locked(store, _held(job), job.run_id) as (connection, row):
        if row is None:
            return False
        _update_job(connection, row, state="succeeded", progress=1, seconds=seconds, not_applicable=reason)
        insert_if_absent(connection, results, key=job.key, not_applicable=reason, created_at=store.database.now)
        waiting_counts = shift_waiting(connection, job.id, -1)
        if job.analysis == PERFORMANCE:
            # The planner uses this result to choose and rank further jobs, starting with the most forgotten task.
            plan_jobs(store, connection, run_row(connection, job.run_id))
            return True
        return 0 in waiting_counts


def fail(store: Store, job: Job, error: str) -> None:
    """Mark a job as failed, and the jobs that need it too. This is for errors that another attempt would repeat."""
    with _locked(store, _held(job), job.run_id) as (connection, row):
        if row is not None:
            _fail(connection, row, error)


def lose(store: Store, job: Job, cause: str) -> None:
    """Queue a job again after a crash. After `MAX_ATTEMPTS` crashes the job fails instead."""
    with _locked(store, _held(job), job.run_id) as (connection, row):
        if row is not None:
            _lose(connection, row, cause)


def release(store: Store, job: Job, cause: str | None = None) -> None:
    """Queue a job again without counting a lost attempt, because its worker is stopping or there is an outage."""
    error = cause and _storable(f"This job will resume by itself once this problem is fixed: {cause}")
    _release(store, _held(job), error)


def release_all(store: Store, worker: str) -> None:
    """Queue all of a worker's running jobs again, including a job whose claim the worker never saw confirmed."""
    _release(store, (jobs.c.state == "running") & (jobs.c.worker == worker), None)


def expire_leases(store: Store) -> int:
    """Treat each running job whose lease has expired as crashed. Returns the number of such jobs."""
    expired = (jobs.c.state == "running") & (jobs.c.lease_until < store.database.now)
    with store.database.read() as connection:
        found = connection.execute(select(jobs.c.id, jobs.c.run_id).where(expired)).all()
    taken = 0
    for job in found:
        # Skip locked rows: a worker that froze inside a transaction keeps its locks, and must not block the caller.
        with _locked(store, expired & (jobs.c.id == job.id), job.run_id, wait=False) as (connection, row):
            if row is not None:
                _lose(connection, row, "Its worker stopped answering. Check the worker's log and memory.")
                taken += 1
    return taken


@contextmanager
def _locked(
    store: Store, condition: ColumnElement[bool], run_id: str, *, wait: bool = True
) -> Iterator[tuple[Connection, Row[Any] | None]]:
    """A transaction that locks a run, and then the job that matches `condition`.

    It yields the connection and the job's row. The row is None if no job matches, or if `wait` is False and another
    transaction holds either lock.
    """
    run = select(runs.c.id).where(runs.c.id == run_id).with_for_update(skip_locked=not wait)
    job = select(jobs).where(condition).with_for_update(skip_locked=not wait)
    with store.database.write() as connection:
        row = connection.execute(job).first() if connection.scalar(run) else None
        yield connection, row


def _release(store: Store, condition: ColumnElement[bool], error: str | None) -> None:
    with store.database.read() as connection:
        found = connection.scalars(select(jobs.c.run_id).where(condition)).all()
    for run_id in found:
        with _locked(store, condition & (jobs.c.run_id == run_id), run_id) as (connection, row):
            if row is not None:
                _requeue(connection, row, error=error)


def _requeue(connection: Connection, row: Row[Any], **values: Any) -> None:
    _update_job(connection, row, state="queued", progress=0, **values)
    if row.waiting:
        # While this job ran, one of its needs was requeued because its result was lost. It may have failed since.
        stop_blocked(connection, row.run_id)


def _lose(connection: Connection, row: Row[Any], cause: str) -> None:
    if row.losses + 1 < MAX_ATTEMPTS:
        _requeue(connection, row, losses=row.losses + 1)
    else:
        _fail(connection, row, f"Gave up after {MAX_ATTEMPTS} attempts. {cause}")


def _fail(connection: Connection, row: Row[Any], error: str) -> None:
    _update_job(connection, row, state="failed", error=_storable(error))
    stop_blocked(connection, row.run_id)


def _update_job(connection: Connection, row: Row[Any], **values: Any) -> None:
    connection.execute(update(jobs).where(jobs.c.id == row.id).values(values))


def _held(job: Job) -> ColumnElement[bool]:
    """A condition that matches the job only while this attempt is still running."""
    return (jobs.c.id == job.id) & (jobs.c.attempt == job.attempt) & (jobs.c.state == "running")


def _lease_end(store: Store) -> ColumnElement[float]:
    return store.database.now + store.settings.lease_seconds


def _storable(text: str) -> str:
    # An error may quote an uploaded file, and Postgres refuses text with NUL characters or lone surrogates.
    return text[:MAX_ERROR_LENGTH].replace("\0", "\\0").encode(errors="backslashreplace").decode()
