"""Takes jobs one at a time, and holds each one's lease while the child computes it."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from kdrift_core.protocol.schemas import Job
from kdrift_store.db.rows import title
from kdrift_store.errors import UnavailableError
from kdrift_store.queue import leases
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
    """One worker's loop."""

    def __init__(self, store: Store, child: Supervisor, worker: str) -> None:
        self._store, self._child, self._worker = store, child, worker
        self._shares = FairScheduler(store, worker)
        self._interval = min(RENEW_SECONDS, store.settings.lease_seconds / 4)
        self._pause = 0.0
        self._stopping = threading.Event()
        self._working = threading.Lock()

    @property
    def idle(self) -> bool:
        """Whether it is waiting to be woken."""
        return not self._working.locked()

    def device(self) -> str | None:
        """What the child computes on, once it has said so. It may be called from any thread."""
        if self._child.device is None and self._working.acquire(blocking=False):
            try:
                self._child.receive(0)
            finally:
                self._working.release()
        return self._child.device

    def drain(self) -> None:
        """Run jobs until none is ready. Another worker is woken whenever there may be work for two."""
        with self._working:
            wake_another = True
            while not self._stopping.is_set():
                try:
                    claim = self._shares.claim()
                except UnavailableError as error:
                    log.error("%s", error)
                    # The claim may have been committed although its answer never came.
                    self._insist(partial(leases.release_all, self._store, self._worker))
                    self._back_off()
                    continue
                if claim is None:
                    return
                self._child.send(Order(job=claim.job, revision=claim.revision))
                if wake_another:
                    self._store.broker.wake()
                wake_another = self._settle(claim.job, self._watch(claim.job))

    def stop(self) -> None:
        """Hand the running job back, and end the child. It may be called from any thread."""
        self._stopping.set()
        with self._working:
            self._child.close()

    def _watch(self, job: Job) -> Report | None:
        """The report that ends a job, or None if the job is no longer this worker's to end."""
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
                if now - renewed >= self._interval:
                    renewed = now
                    if not self._renew(job, progress):
                        self._child.replace()
                        return None
        except BaseException:
            # Or the next job would be answered with this one's report.
            self._child.replace()
            raise
        return None

    def _renew(self, job: Job, progress: float) -> bool:
        """False once the job is known to be no longer this worker's."""
        try:
            return leases.renew(self._store, job, progress)
        except UnavailableError as error:
            log.warning("%s The job goes on meanwhile.", error)
            return True

    def _settle(self, job: Job, report: Report | None) -> bool:
        """Record how a job ended, and say whether that made other jobs ready."""
        store, name = self._store, f"{title(job)} (run {job.run_id}, job {job.id})"
        if report and report.kind == "stored":
            log.info("Computed %s in %.2f s.", name, report.seconds)
            self._pause = 0
            commit = partial(leases.succeed, store, job, seconds=report.seconds, not_applicable=report.text)
            return self._insist(commit, job)
        if report is None or self._stopping.is_set():
            log.info("Let go of %s.", name)
            self._insist(partial(leases.release, store, job))
            store.broker.wake()
            return False
        log.warning("Could not compute %s: %s", name, report.text)
        if report.kind == "broke":
            self._child.replace()
        if report.missing:
            self._insist(partial(forget_result, store, report.missing), job)
        end = {"lost": leases.lose, "held up": leases.release}.get(report.kind, leases.fail)
        self._insist(partial(end, store, job, report.text or ""), job)
        if report.kind == "held up":
            if not report.missing:
                self._shares.pass_over(job.run_id)
            self._back_off()
        return False

    def _insist(self, change: Callable[[], bool | None], held: Job | None = None) -> bool:
        """Make a change to the queue, however long an outage lasts, and keep the lease of `held` meanwhile."""
        while True:
            try:
                return bool(change())
            except UnavailableError as error:
                log.error("%s", error)
            if self._stopping.wait(self._interval) or (held and not self._renew(held, 1)):
                return False

    def _back_off(self) -> None:
        """Wait twice as long as after the last outage, up to a lease's time, until a job gets through."""
        self._pause = min(max(2 * self._pause, POLL_SECONDS), self._store.settings.lease_seconds)
        self._stopping.wait(self._pause)
