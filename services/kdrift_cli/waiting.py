"""Waits for a run's jobs with a progress bar, and reports the jobs that did not succeed."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from kdrift_cli.output import printable, progress_bars, say

if TYPE_CHECKING:
    from kdrift_core.client import Client
    from kdrift_core.protocol.schemas import Job, RunInfo

FAILURES_SHOWN = 10


def wait_with_progress(client: "Client", run_id: str) -> "RunInfo":
    """Return once none of the run's jobs is queued or running."""
    with progress_bars() as bars:
        bar = bars.add_task("", total=None)

        def show(run: "RunInfo") -> None:
            total = run.jobs.total
            done = total - run.jobs.active
            title = printable(f"{run.name}: {done} of {total} jobs{time_left(run.seconds_left)}")
            bars.update(bar, completed=done, total=total, description=title)

        return client.wait(run_id, show)


def report_failures(client: "Client", runs: Sequence["RunInfo"]) -> bool:
    """Tell the user of the jobs that failed or were cancelled. Returns whether there are any."""
    unfinished = [run for run in runs if run.jobs.succeeded < run.jobs.total]
    for run in unfinished:
        for job in client.jobs(run.id, state="failed")[:FAILURES_SHOWN]:
            say(f"{describe(job)} failed: {job.error}")
        say(
            f"{run.name}: of {run.jobs.total} jobs, {run.jobs.failed} failed and {run.jobs.cancelled} were "
            f"cancelled. `kdrift jobs {run.id}` lists them; `kdrift retry --run {run.id}` tries again."
        )
    return bool(unfinished)


def time_left(seconds: float | None) -> str:
    """A suffix for a status line, such as `, 0:01:30 left`. It is empty if the time is not known."""
    return f", {timedelta(seconds=round(seconds))} left" if seconds else ""


def describe(job: "Job") -> str:
    """A job's analysis, task and stage, such as `saliency T1 M3`."""
    return " ".join(part for part in (job.analysis, job.task, job.stage) if part)
