"""What the whole server is doing."""

from sqlalchemy import ColumnElement, func, select

from kdrift_core.protocol.schemas import JobCounts, Queue, QueuedJob
from kdrift_store.db.rows import job_fields
from kdrift_store.db.tables import jobs, runs
from kdrift_store.queue.leases import ORDER, READY
from kdrift_store.queue.workers import live_workers
from kdrift_store.store import Store

LISTED = 25


def get_queue(store: Store) -> Queue:
    """Workers, and the jobs that are running, next or lately failed."""
    with store.database.read() as connection:

        def listed(condition: ColumnElement[bool], *order: ColumnElement[object], limit: int | None) -> list[QueuedJob]:
            extra = runs.c.name.label("run_name"), runs.c.owner.label("run_owner"), store.database.now.label("now")
            query = select(jobs, *extra).join_from(jobs, runs).where(condition).order_by(*order).limit(limit)
            return [QueuedJob(**job_fields(row)) for row in connection.execute(query)]

        counts = connection.execute(select(jobs.c.state, func.count()).group_by(jobs.c.state))
        failed = (jobs.c.state == "failed") & ~jobs.c.blocked
        return Queue(
            jobs=JobCounts(**dict(counts.all())),
            workers=live_workers(store.database, connection, store.settings.lease_seconds),
            running=listed(jobs.c.state == "running", jobs.c.started_at, limit=None),
            next=listed(READY, *ORDER, limit=LISTED),
            failed=listed(failed, func.coalesce(jobs.c.started_at, 0).desc(), limit=LISTED),
        )
