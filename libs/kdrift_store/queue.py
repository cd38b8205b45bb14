"""What the whole server is doing, and how long a run still takes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from sqlalchemy import ColumnElement, Connection, Executable, bindparam, func, select

from kdrift_core.schemas import JobCounts, Queue, QueuedJob, Worker
from kdrift_store.leases import ORDER, READY
from kdrift_store.rows import job_fields
from kdrift_store.store import Store
from kdrift_store.tables import ACTIVE, jobs, runs, workers

LISTED = 25


@dataclass
class Workload:
    """A run's jobs: how many are in each state, and for each analysis its mean seconds and the jobs' worth left."""

    counts: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    pace: dict[str, float] = field(default_factory=dict)
    left: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def seconds_left(self, workers: int) -> float | None:
        """Until the last job ends, if these workers do nothing else."""
        if not self.left:
            return 0
        if not workers or self.left.keys() - self.pace.keys():
            return None
        seconds = sum(share * self.pace[analysis] for analysis, share in self.left.items())
        return seconds / min(workers, sum(self.counts[state] for state in ACTIVE))


def workloads(connection: Connection, run_ids: Sequence[str]) -> dict[str, Workload]:
    """The workload of each of these runs."""
    found: dict[str, Workload] = defaultdict(Workload)
    for run_id, analysis, state, count, done, seconds in connection.execute(_tally(), {"runs": run_ids}):
        found[run_id].counts[state] += count
        if state in ACTIVE:
            found[run_id].left[analysis] += count - done
        elif state == "succeeded" and seconds is not None:
            found[run_id].pace[analysis] = seconds
    return found


def live_workers(store: Store, connection: Connection) -> list[Worker]:
    """The workers that were heard from within a lease's time."""
    found = connection.execute(_live(store.database.now), {"lease": store.settings.lease_seconds})
    return [Worker(**row) for row in found.mappings()]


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
            workers=live_workers(store, connection),
            running=listed(jobs.c.state == "running", jobs.c.started_at, limit=None),
            next=listed(READY, *ORDER, limit=LISTED),
            failed=listed(failed, jobs.c.started_at.desc().nulls_last(), limit=LISTED),
        )


@lru_cache(maxsize=1)
def _live(now: ColumnElement[float]) -> Executable:
    alive = workers.c.seen_at > now - bindparam("lease")
    return select(workers).where(alive).order_by(workers.c.host, workers.c.started_at)


@cache
def _tally() -> Executable:
    groups = jobs.c.run_id, jobs.c.analysis, jobs.c.state
    query = select(*groups, func.count(), func.sum(jobs.c.progress), func.avg(jobs.c.seconds))
    return query.where(jobs.c.run_id.in_(bindparam("runs", expanding=True))).group_by(*groups)
