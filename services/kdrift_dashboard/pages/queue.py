"""The page of workers, and of the jobs that run, come next or have failed."""

from dash import html
from dash.development.base_component import Component

from kdrift_core.catalog import ANALYSES
from kdrift_core.protocol.schemas import Identity, Queue, QueuedJob, Worker
from kdrift_dashboard.charts.tables import TableColumn, sheet, table, with_tooltip
from kdrift_dashboard.data.parameters import keyed
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.widgets import action, link, progress_bar
from kdrift_dashboard.wording import MISSING, count, moment, time_left


def queue_page(queue: Queue, user: Identity) -> list[Component]:
    """Four cards. A job has a button only for those who may press it."""
    hosts = {worker.id: worker.host for worker in queue.workers}

    def jobs(found: list[QueuedJob], verb: str, *more: TableColumn[QueuedJob]) -> Component | None:
        def button(job: QueuedJob) -> Component | None:
            return action(verb, verb.lower(), job.id) if user.may_change(job.run_owner, job.requested_by) else None

        return table([*_JOB, *more, TableColumn("", button, "number")], found) if found else None

    running = jobs(
        queue.running,
        "Cancel",
        TableColumn("Worker", lambda job: hosts.get(job.worker or "", MISSING)),
        TableColumn("Attempt", lambda job: job.attempt, "number"),
        TableColumn("Progress", _progress, "rest"),
    )
    waiting = jobs(queue.next, "Cancel", TableColumn("", lambda job: with_tooltip(job.error or ""), "rest"))
    failed = jobs(queue.failed, "Retry", TableColumn("Cause", lambda job: with_tooltip(job.error or ""), "rest"))
    return [
        _workers(queue),
        sheet("Running", count(queue.jobs.running, "job"), running),
        sheet("Queued", _share(queue.jobs.queued, queue.next, "that come next"), waiting),
        sheet("Failed", _share(queue.jobs.failed, queue.failed, "latest that failed by themselves"), failed),
    ]


def _share(total: int, listed: list[QueuedJob], which: str) -> str:
    return count(total, "job") + (f"; here the {len(listed):,} {which}" if 0 < len(listed) < total else "")


def _workers(queue: Queue) -> Component:
    if not queue.workers:
        return sheet("Workers", "None is running, so jobs wait. Start one with: kdrift serve worker")
    busy = {job.worker: job for job in queue.running}
    columns: list[TableColumn[Worker]] = [
        TableColumn("Host", lambda worker: with_tooltip(worker.host), "clipped"),
        TableColumn("Device", lambda worker: worker.device or MISSING),
        TableColumn(
            "Doing",
            lambda w: with_tooltip(f"{j.analysis} of {j.run_name}") if (j := busy.get(w.id)) else "Idle",
            "rest",
        ),
        TableColumn("Started (UTC)", lambda worker: moment(worker.started_at)),
        TableColumn("Last heard (UTC)", lambda worker: moment(worker.seen_at)),
    ]
    return sheet("Workers", count(len(queue.workers), "worker"), table(columns, queue.workers))


def _run(job: QueuedJob) -> Component:
    params = keyed(job.analysis, job.params) if job.analysis in ANALYSES else ()
    return link(job.run_name, Selection(job.run_id, job.task, job.stage, params=params), title=job.run_name)


def _progress(job: QueuedJob) -> Component:
    parts = [progress_bar(job.progress), html.Span(f"{job.progress:.0%}"), html.Span(time_left(job.seconds_left))]
    return html.Span(parts, className="job-status")


_JOB: list[TableColumn[QueuedJob]] = [
    TableColumn("Run", _run, "clipped"),
    TableColumn("Owner", lambda job: job.run_owner or MISSING, "clipped"),
    TableColumn(
        "Analysis", lambda job: with_tooltip(" ".join([job.analysis, *(f"{k}={v}" for k, v in job.params.items())]))
    ),
    TableColumn(
        "Of", lambda job: with_tooltip(" at ".join(filter(None, [job.task, job.stage])) or "the run"), "clipped"
    ),
    TableColumn("Asked by", lambda job: job.requested_by or MISSING, "clipped"),
]
