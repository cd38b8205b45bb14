"""The numbers about runs, workers and jobs that the API exports to Prometheus."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, func, select, union_all

from kdrift_store.db.tables import jobs, needs, runs
from kdrift_store.queue.leases import READY
from kdrift_store.queue.status import get_queue
from kdrift_store.store import Store


@dataclass(frozen=True)
class ServerStats:
    """How many runs, live workers and jobs in each state there are, and the longest wait of a job for a worker."""

    runs: int
    workers: int
    jobs: dict[str, int]
    oldest_ready_seconds: float


def server_stats(store: Store) -> ServerStats:
    """Read the current numbers from the database."""
    queue = get_queue(store)
    with store.database.read() as connection:
        return ServerStats(
            jobs=queue.jobs.model_dump(),
            runs=connection.execute(select(func.count()).select_from(runs)).scalar_one(),
            workers=len(queue.workers),
            oldest_ready_seconds=max(0, connection.scalar(_longest_wait(store)) or 0),
        )


def _longest_wait(store: Store) -> Select[Any]:
    """A query for the seconds since the longest-waiting ready job became ready.

    No column records when a job became ready. That time is taken to be the latest of four: the upload of its run,
    the last request for it, the start of its last attempt, and the end of the last job that it needs.
    """
    need = jobs.alias("need")
    uploaded = select(jobs.c.id, runs.c.updated_at.label("at")).join_from(jobs, runs).where(READY)
    requested = select(jobs.c.id, jobs.c.requested_at).where(READY)
    attempted = select(jobs.c.id, jobs.c.started_at).where(READY)
    need_ended = (
        select(jobs.c.id, need.c.started_at + func.coalesce(need.c.seconds, 0))
        .join_from(jobs, needs, needs.c.job_id == jobs.c.id)
        .join(need, need.c.id == needs.c.need_id)
        .where(READY)
    )
    events = union_all(uploaded, requested, attempted, need_ended).subquery()
    ready_since = select(func.max(events.c.at).label("at")).group_by(events.c.id).subquery()
    return select(store.database.now - func.min(ready_since.c.at))
