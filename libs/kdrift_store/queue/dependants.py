"""Passes a change of a job's state on to the jobs that need it. The caller must hold the run's lock."""

from collections.abc import Sequence

from sqlalchemy import Connection, Executable, bindparam, select, update

from kdrift_store.db.tables import STOPPED, jobs, needs
from kdrift_store.queue.descriptions import how_it_stopped, job_title


def shift_waiting(connection: Connection, need_id: str, change: int) -> Sequence[int]:
    """Add `change` to `waiting` of every job that needs the job `need_id`, in any state. Returns the new counts."""
    is_dependant = jobs.c.id.in_(select(needs.c.job_id).where(needs.c.need_id == need_id))
    connection.execute(update(jobs).where(is_dependant).values(waiting=jobs.c.waiting + change))
    return connection.scalars(select(jobs.c.waiting).where(is_dependant)).all()


def stop_blocked(connection: Connection, run_id: str) -> None:
    """Stop each queued job that needs a failed or cancelled job. It gets that job's state, and an error naming it."""
    need = jobs.alias("need")
    query: Executable = (
        select(needs.c.job_id, need.c.analysis, need.c.task, need.c.stage, need.c.state, need.c.error)
        .join_from(need, needs, needs.c.need_id == need.c.id)
        .join(jobs, jobs.c.id == needs.c.job_id)
        .where(need.c.run_id == run_id, need.c.state.in_(STOPPED), jobs.c.state == "queued")
        .order_by(need.c.position.desc())
    )
    # The jobs that one pass stops may block further jobs, so repeat until none is left.
    while True:
        # A later row overwrites an earlier one, so a job with several stopped needs names the first by position.
        causes = {cause.job_id: cause for cause in connection.execute(query)}
        if not causes:
            return
        changes = [
            {
                "job": job_id,
                "state": cause.state,
                "error": f"It needs {job_title(cause)}, which {how_it_stopped(cause)}",
            }
            for job_id, cause in causes.items()
        ]
        connection.execute(update(jobs).where(jobs.c.id == bindparam("job")).values(blocked=True), changes)
