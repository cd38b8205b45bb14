"""What becomes of the jobs that need another, when that one changes. The caller holds the run's lock."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, select, update

from kdrift_store.db.rows import title
from kdrift_store.db.tables import STOPPED, jobs, needs


def shift_waiting(connection: Connection, need_id: str, change: int) -> Sequence[int]:
    """Add to `waiting` of every job that needs this one, whatever its state, and return the new counts."""
    depends = jobs.c.id.in_(select(needs.c.job_id).where(needs.c.need_id == need_id))
    connection.execute(update(jobs).where(depends).values(waiting=jobs.c.waiting + change))
    return connection.scalars(select(jobs.c.waiting).where(depends)).all()


def stop_blocked(connection: Connection, run_id: str) -> None:
    """End each queued job that needs a failed or cancelled one, in that job's state and with its cause."""
    need = jobs.alias("need")
    query = (
        select(needs.c.job_id, need.c.analysis, need.c.task, need.c.stage, need.c.state, need.c.error)
        .join_from(need, needs, needs.c.need_id == need.c.id)
        .join(jobs, jobs.c.id == needs.c.job_id)
        .where(need.c.run_id == run_id, need.c.state.in_(STOPPED), jobs.c.state == "queued")
        .order_by(need.c.position.desc())
    )
    while causes := {cause.job_id: cause for cause in connection.execute(query)}:
        connection.execute(
            update(jobs).where(jobs.c.id == bindparam("job")).values(blocked=True),
            [
                {"job": job, "state": cause.state, "error": f"It needs {title(cause)}, which {ending(cause)}"}
                for job, cause in causes.items()
            ],
        )


def ending(job: Any) -> str:
    """How a failed or cancelled job ended, as the end of a sentence."""
    verb = "failed" if job.state == "failed" else "was cancelled"
    return f"{verb}: {job.error}" if job.error else f"{verb}."
