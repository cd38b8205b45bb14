"""How far a run's jobs are, and how long they still take."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from sqlalchemy import Connection, Executable, bindparam, func, select

from kdrift_store.db.tables import ACTIVE, jobs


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


@cache
def _tally() -> Executable:
    groups = jobs.c.run_id, jobs.c.analysis, jobs.c.state
    query = select(*groups, func.count(), func.sum(jobs.c.progress), func.avg(jobs.c.seconds))
    return query.where(jobs.c.run_id.in_(bindparam("runs", expanding=True))).group_by(*groups)
