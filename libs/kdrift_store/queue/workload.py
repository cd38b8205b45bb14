"""How many of a run's jobs are done, and an estimate of how long the rest will take."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from sqlalchemy import Connection, Executable, bindparam, func, select

from kdrift_store.db.tables import ACTIVE, jobs


@dataclass
class Workload:
    """A summary of one run's jobs."""

    counts: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """The number of jobs in each state."""
    mean_seconds: dict[str, float] = field(default_factory=dict)
    """For each analysis, the mean duration of its finished jobs."""
    jobs_left: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """For each analysis, the number of unfinished jobs. A job that is half done counts as 0.5."""

    def seconds_left(self, workers: int) -> float | None:
        """The estimated time until the last job ends, if this many workers compute only this run.

        None if there is no worker, or if an analysis with jobs left has no finished job to estimate from.
        """
        if not self.jobs_left:
            return 0
        if not workers or self.jobs_left.keys() - self.mean_seconds.keys():
            return None
        seconds = sum(count * self.mean_seconds[analysis] for analysis, count in self.jobs_left.items())
        active_jobs = sum(self.counts[state] for state in ACTIVE)
        return seconds / min(workers, active_jobs)


def workloads(connection: Connection, run_ids: Sequence[str]) -> dict[str, Workload]:
    """The workload of each of these runs, by id."""
    found: dict[str, Workload] = defaultdict(Workload)
    for run_id, analysis, state, count, progress, seconds in connection.execute(_summary_query(), {"runs": run_ids}):
        found[run_id].counts[state] += count
        if state in ACTIVE:
            found[run_id].jobs_left[analysis] += count - progress
        elif state == "succeeded" and seconds is not None:
            found[run_id].mean_seconds[analysis] = seconds
    return found


@cache
def _summary_query() -> Executable:
    groups = jobs.c.run_id, jobs.c.analysis, jobs.c.state
    query = select(*groups, func.count(), func.sum(jobs.c.progress), func.avg(jobs.c.seconds))
    return query.where(jobs.c.run_id.in_(bindparam("runs", expanding=True))).group_by(*groups)
