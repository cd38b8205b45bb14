"""How a job is shown to users: its title, how it ended, and the time that it has left."""

from typing import Any

from sqlalchemy import Row

from kdrift_core.protocol.schemas import Job, JobRequest


def job_title(job: Row[Any] | Job | JobRequest) -> str:
    """A job's name in messages, such as "saliency of T1 at M3"."""
    title = job.analysis
    if job.task:
        title += f" of {job.task}"
    if job.stage:
        title += f" at {job.stage}"
    return title


def how_it_stopped(job: Row[Any]) -> str:
    """The end of a sentence about a failed or cancelled job: "was cancelled.", or "failed: " and the error."""
    verb = "failed" if job.state == "failed" else "was cancelled"
    return f"{verb}: {job.error}" if job.error else f"{verb}."


def job_fields(row: Row[Any]) -> dict[str, Any]:
    """A job's columns, plus `seconds_left` extrapolated from its progress.

    The row must have an extra column `now` with the database's clock.
    """
    seconds_left = None
    if row.state == "running" and row.started_at and row.progress > 0:
        elapsed = row.now - row.started_at
        seconds_left = elapsed * (1 - row.progress) / row.progress
    return row._asdict() | {"seconds_left": seconds_left}
