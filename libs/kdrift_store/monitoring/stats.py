"""What monitoring asks: how the queue stands."""

from dataclasses import dataclass

from sqlalchemy import func, select, union_all

from kdrift_store.db.tables import jobs, needs, runs
from kdrift_store.queue.leases import READY
from kdrift_store.queue.status import get_queue
from kdrift_store.store import Store


@dataclass(frozen=True)
class ServerStats:
    """The server in a few numbers."""

    runs: int
    workers: int
    jobs: dict[str, int]
    oldest_ready_seconds: float


def server_stats(store: Store) -> ServerStats:
    """A job is taken to be ready since the last of: its run's upload, its request, its attempt, its needs' ends."""
    need = jobs.alias("need")
    moments = union_all(
        select(jobs.c.id, runs.c.updated_at.label("at")).join_from(jobs, runs).where(READY),
        *(select(jobs.c.id, column).where(READY) for column in (jobs.c.requested_at, jobs.c.started_at)),
        select(jobs.c.id, need.c.started_at + func.coalesce(need.c.seconds, 0))
        .join_from(jobs, needs, needs.c.job_id == jobs.c.id)
        .join(need, need.c.id == needs.c.need_id)
        .where(READY),
    ).subquery()
    since = select(func.max(moments.c.at).label("at")).group_by(moments.c.id).subquery()
    queue = get_queue(store)
    with store.database.read() as connection:
        return ServerStats(
            jobs=queue.jobs.model_dump(),
            runs=connection.execute(select(func.count()).select_from(runs)).scalar_one(),
            workers=len(queue.workers),
            oldest_ready_seconds=max(0, connection.scalar(select(store.database.now - func.min(since.c.at))) or 0),
        )
