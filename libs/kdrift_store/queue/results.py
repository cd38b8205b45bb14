"""Which results are stored, and having one computed again that the blob store has lost."""

from collections.abc import Collection
from contextlib import suppress

from sqlalchemy import Connection, delete, select, update

from kdrift_core.protocol.schemas import JobRequest
from kdrift_store.blobs.result_stream import ResultStream
from kdrift_store.db.rows import job_by_key, run_row, title
from kdrift_store.db.statements import rows_with
from kdrift_store.db.tables import ACTIVE, STOPPED, jobs, results
from kdrift_store.errors import ConflictError, NotFoundError
from kdrift_store.queue.dependants import ending, shift_waiting, stop_blocked
from kdrift_store.store import Store


def stored_results(connection: Connection, keys: list[str]) -> dict[str, str | None]:
    """Those of the keys whose result is stored, each with its reason if it is not applicable."""
    return {row.key: row.not_applicable for row in rows_with(connection, select(results), results.c.key, keys)}


def read_result(store: Store, run_id: str, request: JobRequest, omit: Collection[str] = ()) -> ResultStream:
    """A finished result without the entries in `omit`, or an error that says why there is none."""
    with store.database.read() as connection:
        planner = store.planner(run_row(connection, run_id).revision)
        key = planner.key(planner.request(request.analysis, request.task, request.stage, request.params))
        job = job_by_key(connection, run_id, key)
    if job is None:
        raise NotFoundError(f"{title(request)} has not been computed. Request it as a job first.")
    if job.state in ACTIVE:
        raise ConflictError(f"{title(job)} is {job.state}. Wait for job {job.id}.")
    if job.state in STOPPED:
        raise ConflictError(f"{title(job)} {ending(job)} `kdrift retry {job.id}` queues it again.")
    try:
        return ResultStream(store.storage.results, key, omit)
    except NotFoundError:
        forget_result(store, key)
        raise ConflictError(
            f"The blob store has lost {title(job)}, so it is queued again. Wait for job {job.id}."
        ) from None


def forget_result(store: Store, key: str) -> None:
    """Have a result computed again, ahead of other jobs, because the blob store has lost it. Takes its own locks."""
    with store.database.write() as connection:
        connection.execute(delete(results).where(results.c.key == key))
        affected = connection.scalars(select(jobs.c.run_id).where(jobs.c.key == key)).all()
    for run_id in affected:
        with store.database.write() as connection, suppress(NotFoundError):
            run_row(connection, run_id, lock=True)
            compute_again(store, connection, run_id, key)
    store.broker.wake()


def compute_again(store: Store, connection: Connection, run_id: str, key: str) -> None:
    """Queue a run's job for a result again, if it had succeeded. The caller holds the run's lock."""
    job = job_by_key(connection, run_id, key)
    if job is not None and job.state == "succeeded":
        again = update(jobs).values(
            state="queued", progress=0, losses=0, seconds=None, not_applicable=None, requested_at=store.database.now
        )
        connection.execute(again.where(jobs.c.id == job.id))
        shift_waiting(connection, job.id, 1)
        stop_blocked(connection, run_id)
