"""Claims jobs one at a time, renews each job's lease while the child computes it, and records how it ended."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from kdrift_core.protocol.schemas import Job
from kdrift_store.errors import UnavailableError
from kdrift_store.queue import leases
from kdrift_store.queue.descriptions import job_title
from kdrift_store.queue.results import forget_result
from kdrift_store.store import Store
from kdrift_worker.messages import Order, Report
from kdrift_worker.scheduler import FairScheduler
from kdrift_worker.supervisor import Supervisor

POLL_SECONDS = 0.1
RENEW_SECONDS = 1.0
"""How often progress is saved, and so how soon a cancelled job stops."""

log = logging.getLogger(__name__)


class Runner:
    """The job loop of one worker."""

    def __init__(self, store: Store, child: Supervisor, worker: str) -> None:
        self._store = store
        self._child = child
        self._worker = worker
        self._scheduler = FairScheduler(store, worker)
        self._renew_seconds = min(RENEW_SECONDS, store.settings.lease_seconds / 4)
        self._backoff_seconds = 0.0
        self._stopping = threading.Event()
        self._working = threading.Lock()

    @property
    def idle(self) -> bool:
        """Whether the runner has no job and is waiting to be woken."""
        return not self._working.locked()

    def device(self) -> str | None:
        """The child's device, or None until the child has reported it. Any thread may call this."""
        if self._child.device is None and self._working.acquire(blocking=False):
            try:
                self._child.receive(0)
            finally:
                self._working.release()
        return self._child.device

    def drain(self) -> None:
        """Run jobs until none is ready. Wake another worker whenever more than one job may be ready."""
        with self._working:
            wake_another = True
            while not self._stopping.is_set():
                try:
                    claim = self._scheduler.claim()
                except UnavailableError as error:
                    log.error("%s", error)
                    # The database may have committed the claim before the connection broke, so undo it.
                    self._retry_during_outage(partial(leases.release_all, self._store, self._worker))
                    self._back_off()
                    continue
                if claim is None:
                    return
                self._child.send(Order(job=claim.job, revision=claim.revision))
                if wake_another:
                    self._store.broker.wake()
                report = self._watch(claim.job)
                wake_another = self._record_outcome(claim.job, report)

    def stop(self) -> None:
        """Queue the running job again, and end the child. Any thread may call this."""
        self._stopping.set()
        with self._working:
            self._child.close()

    def _watch(self, job: Job) -> Report | None:
        """Wait for the child's final report on a job, and renew the job's lease meanwhile.

        Returns None if the worker is stopping, or if the job was cancelled, deleted or given to another worker.
        """
        limit = self._store.settings.job_timeout_seconds
        started = renewed = time.monotonic()
        progress = 0.0
        try:
            while not self._stopping.is_set():
                if report := self._child.receive(POLL_SECONDS):
                    if report.kind != "progress":
                        return report
                    progress = report.progress
                now = time.monotonic()
                if now - started > limit:
                    return Report(
                        kind="broke",
                        text=f"It ran past the limit of {limit:g} seconds. "
                        "Ask for fewer samples, or raise KDRIFT_JOB_TIMEOUT_SECONDS on the workers.",
                    )
                if now - renewed >= self._renew_seconds:
                    renewed = now
                    if not self._renew(job, progress):
                        self._child.replace()
                        return None
        except BaseException:
            # The child is still computing. If it were kept, its report would be mistaken for the next job's.
            self._child.replace()
            raise
        return None

    def _renew(self, job: Job, progress: float) -> bool:
        """Renew the lease. Returns False only if the database says that this worker no longer holds the job."""
        try:
            return leases.renew(self._store, job, progress)
        except UnavailableError as error:
            log.warning("%s The job keeps running meanwhile.", error)
            return True

    def _record_outcome(self, job: Job, report: Report | None) -> bool:
        """Record how a job ended. Returns whether other jobs became ready."""
        store = self._store
        name = f"{job_title(job)} (run {job.run_id}, job {job.id})"
        if report and report.kind == "stored":
            log.info("Computed %s in %.2f s.", name, report.seconds)
            self._backoff_seconds = 0
            commit = partial(leases.succeed, store, job, seconds=report.seconds, not_applicable=report.text)
            return self._retry_during_outage(commit, job)
        if report is None or self._stopping.is_set():
            log.info("Stopped working on %s.", name)
            self._retry_during_outage(partial(leases.release, store, job))
            store.broker.wake()
            return False
        log.warning("Could not compute %s: %s", name, report.text)
        if report.kind == "broke":
            self._child.replace()
        if report.missing:
            self._retry_during_outage(partial(forget_result, store, report.missing), job)
        end_job: Callable[[Store, Job, str], None]
        if report.kind == "lost":
            end_job = leases.lose
        elif report.kind == "held up":
            end_job = leases.release
        else:
            end_job = leases.fail
        self._retry_during_outage(partial(end_job, store, job, report.text or ""), job)
        if report.kind == "held up":
            if not report.missing:
                self._scheduler.pass_over(job.run_id)
            self._back_off()
        return False

    def _retry_during_outage(self, change: Callable[[], bool | None], held: Job | None = None) -> bool:
        """Call `change` until no outage prevents it, and return its result. Renew the lease of `held` meanwhile.

        Gives up and returns False if the worker is stopping, or has lost the job `held`.
        """
        while True:
            try:
                return bool(change())
            except UnavailableError as error:
                log.error("%s", error)
            if self._stopping.wait(self._renew_seconds):
                return False
            if held and not self._renew(held, progress=1):
                return False

    def _back_off(self) -> None:
        """Wait with exponential backoff, for at most one lease period. A job that succeeds resets the wait."""
        self._backoff_seconds = min(max(2 * self._backoff_seconds, POLL_SECONDS), self._store.settings.lease_seconds)
        self._stopping.wait(self._backoff_seconds)
