"""One run as the API has it now: its manifest, its jobs and their results."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Protocol

from kdrift_core.catalog import ANALYSES
from kdrift_core.errors import KdriftError, ServerError
from kdrift_core.protocol.schemas import Job
from kdrift_core.results import Result
from kdrift_core.run.manifest import Manifest
from kdrift_dashboard.data.cache import BoundedCache
from kdrift_dashboard.data.viewer import Viewer

RESULT_BYTES = 256 * 2**20
MANIFEST_EVALUATIONS = 50_000
LISTED_JOBS = 20_000
UNSHOWN = ("profile",)
"""Arrays that no view reads. The profiles of 10,000 samples on ResNet-50 would fill the cache four times over."""

Address = tuple[str, str | None, str | None]
"""An analysis, a task and a stage."""
Listing = dict[tuple[Address, frozenset[tuple[str, Any]]], Job]
"""Jobs by address, and by the parameters that differ from their defaults."""


class RunSource(Protocol):
    """Where a scene gets a run from: the API, or the results that a report is made of."""

    manifest: Manifest
    name: str
    config: dict[str, Any]
    version: str
    may_request: bool
    """Whether whoever looks may have something computed."""

    def may_steer(self, job: Job) -> bool: ...

    def job(self, analysis: str, task: str | None, stage: str | None, **params: Any) -> Job | None: ...

    def progress(self, job: Job) -> float: ...

    def result(self, job: Job) -> Result: ...


class OutdatedError(KdriftError):
    """A job was replaced while its result was read. The next poll finds the new one."""

    def __init__(self) -> None:
        super().__init__("The result is out of date, and is being computed again.")


def _bytes(result: Result) -> int:
    return sum(getattr(value, "nbytes", 1024) for value in result.values())


def _evaluations(manifest: Manifest) -> int:
    return 100 + sum(len(stage.evaluations) for stage in manifest.stages)


@dataclass(frozen=True)
class Caches:
    """Shared by all viewers. Their keys come only from what the API has just told the viewer at hand."""

    results: BoundedCache[Result] = field(default_factory=lambda: BoundedCache(RESULT_BYTES, _bytes))
    manifests: BoundedCache[Manifest] = field(default_factory=lambda: BoundedCache(MANIFEST_EVALUATIONS, _evaluations))
    listings: BoundedCache[Listing] = field(default_factory=lambda: BoundedCache(LISTED_JOBS, lambda x: len(x) + 1))


class ApiSource:
    """Lives for one callback, and asks for each list of jobs once. A run at rest has its lists cached."""

    def __init__(self, viewer: Viewer, caches: Caches, run_id: str) -> None:
        self.client, self.user, self._caches = viewer.client, viewer.user, caches
        self.may_request = self.user.role != "viewer"
        self.info = info = self.client.run(run_id)
        self.name, self.config = info.name, info.config
        self.version = f"{info.id} {info.created_at} {info.tasks} {info.stages} {info.name} {hash(repr(info.config))}"
        self.manifest = caches.manifests.get(self.version) or caches.manifests.put(
            self.version, self.client.manifest(run_id)
        )
        self._jobs: dict[tuple[str, str], Listing] = {}
        self._counts: dict[str, int] = {}

    def may_steer(self, job: Job) -> bool:
        """Whether whoever looks may cancel or retry a job."""
        return self.user.may_change(self.info.owner, job.requested_by)

    def job(self, analysis: str, task: str | None, stage: str | None, **params: Any) -> Job | None:
        """The job that computes this, with the defaults for all other parameters, if there is one."""
        return self._list(*_listed_under(analysis, task)).get(_identity((analysis, task, stage), params))

    def request(self, analysis: str, task: str | None, stage: str | None, **params: Any) -> None:
        """Queue a job, which `job` finds from now on, or move it to the front."""
        job = self.client.request(self.info.id, analysis, task, stage, **params)
        place = _listed_under(analysis, task)
        self._jobs[place] = self._list(*place) | {_identity((analysis, task, stage), params): job}

    def progress(self, job: Job) -> float:
        """The share of a job that is done. One that waits to assemble parts is as far as they are."""
        if job.state != "queued" or job.stage is not None:
            return job.progress
        tasks, stages, shares = self.manifest.tasks, self.manifest.stages, []
        if job.task is None:
            # There may be tens of thousands of parts, which the API counts sooner than it lists them.
            parts = Counter(analysis for analysis, *_ in ANALYSES[job.analysis].needs(self.manifest, 0, 0))
            return min(1, sum(map(self._succeeded, parts)) / max(1, parts.total()))
        listing = self._list("task", job.task)
        for analysis, task, stage in ANALYSES[job.analysis].needs(self.manifest, self.manifest.task_index(job.task), 0):
            shared = {
                name: value for name, value in job.params.items() if name in ANALYSES[analysis].options.model_fields
            }
            if part := listing.get(_identity((analysis, tasks[task].name, stages[stage].name), shared)):
                shares.append(part.progress)
        return fmean(shares or [0])

    def _succeeded(self, analysis: str) -> int:
        if analysis not in self._counts:
            self._counts[analysis] = self.client.count_jobs(self.info.id, analysis=analysis, state="succeeded")
        return self._counts[analysis]

    def _list(self, column: str, value: str) -> Listing:
        if (column, value) in self._jobs:
            return self._jobs[column, value]
        # While no job is active, nothing changes without changing the counts, but for the error of a retried job.
        key = self.version, repr(self.info.jobs), column, value
        if (listing := self._caches.listings.get(key)) is None:
            jobs = [job for job in self.client.jobs(self.info.id, **{column: value}) if job.analysis in ANALYSES]
            listing = {_identity((job.analysis, job.task, job.stage), job.params): job for job in jobs}
            if not self.info.jobs.active and all(job.state in ("succeeded", "cancelled") for job in jobs):
                self._caches.listings.put(key, listing)
        self._jobs[column, value] = listing
        return listing

    def result(self, job: Job) -> Result:
        """The result of a job that succeeded. Callers must not change it."""
        if (cached := self._caches.results.get(job.key)) is not None:
            return cached
        # Results are fetched by name, and a new stage or a new release gives a name another key.
        address = job.run_id, job.analysis, job.task, job.stage
        params: dict[str, Any] = job.params
        try:
            result = self.client.result(*address, omit=UNSHOWN, **params)
        except ServerError as error:
            if error.status == 404 and not self.may_request:
                raise KdriftError("The result is out of date. It is computed again when a member opens it.") from None
            if error.status == 404 and self.client.request(*address, **params).key != job.key:
                raise OutdatedError from None
            raise
        if job.stage is None and self.client.run(job.run_id).stages != self.info.stages:
            raise OutdatedError
        return self._caches.results.put(job.key, result)


def _listed_under(analysis: str, task: str | None) -> tuple[str, str]:
    # The cause of every task is on screen, and one list has them all.
    return ("analysis", analysis) if task is None or analysis == "recovery" else ("task", task)


def _identity(address: Address, params: dict[str, Any]) -> tuple[Address, frozenset[tuple[str, Any]]]:
    defaults = ANALYSES[address[0]].options().model_dump() if params else {}
    return address, frozenset(item for item in params.items() if item not in defaults.items())
