"""One run as the API has it now: its manifest, its jobs and their results."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Protocol

from kdrift_core.catalog import ANALYSES
from kdrift_core.errors import KdriftError, ServerError
from kdrift_core.results import Result
from kdrift_core.run.manifest import Manifest
from kdrift_core.schemas import Job
from kdrift_dashboard.access import Viewer
from kdrift_dashboard.cache import BoundedCache

RESULT_BYTES = 256 * 2**20
MANIFEST_EVALUATIONS = 50_000

Address = tuple[str, str | None, str | None]
"""An analysis, a task and a stage."""
Listing = dict[tuple[Address, frozenset[tuple[str, Any]]], Job]
"""Jobs by address, and by the parameters that differ from their defaults."""


class Supply(Protocol):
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


class Source:
    """Lives for one callback, and asks for each list of jobs once."""

    def __init__(self, viewer: Viewer, caches: Caches, run_id: str) -> None:
        self.client, self.user, self._caches = viewer.client, viewer.user, caches
        self.may_request = self.user.role != "viewer"
        self.info = info = self.client.run(run_id)
        self.name, self.config = info.name, info.config
        self.version = f"{info.id} {info.created_at} {info.tasks} {info.stages} {info.name}"
        self.manifest = caches.manifests.get(self.version) or caches.manifests.put(
            self.version, self.client.manifest(run_id)
        )
        self._jobs: dict[tuple[str, str], Listing] = {}

    def may_steer(self, job: Job) -> bool:
        """Whether whoever looks may cancel or retry a job."""
        return self.user.may_change(self.info.owner, job.requested_by)

    def job(self, analysis: str, task: str | None, stage: str | None, **params: Any) -> Job | None:
        """The job that computes this, with the defaults for all other parameters, if there is one."""
        return self._listing(analysis, task).get(_identity((analysis, task, stage), params))

    def request(self, analysis: str, task: str | None, stage: str | None, **params: Any) -> None:
        """Queue a job, which `job` finds from now on, or move it to the front."""
        job = self.client.request(self.info.id, analysis, task, stage, **params)
        self._listing(analysis, task)[_identity((analysis, task, stage), params)] = job

    def progress(self, job: Job) -> float:
        """The share of a job that is done. One that waits to assemble parts is as far as they are."""
        if job.state != "queued" or job.stage is not None:
            return job.progress
        tasks, stages, shares = self.manifest.tasks, self.manifest.stages, []
        own = 0 if job.task is None else self.manifest.task_index(job.task)
        for analysis, task, stage in ANALYSES[job.analysis].needs(self.manifest, own, 0):
            listing = self._list("analysis", analysis) if job.task is None else self._list("task", job.task)
            shared = {
                name: value for name, value in job.params.items() if name in ANALYSES[analysis].options.model_fields
            }
            if part := listing.get(_identity((analysis, tasks[task].name, stages[stage].name), shared)):
                shares.append(part.progress)
        return fmean(shares or [0])

    def _listing(self, analysis: str, task: str | None) -> Listing:
        # The cause of every task is on screen, and one list has them all.
        return self._list("analysis", analysis) if task is None or analysis == "recovery" else self._list("task", task)

    def _list(self, column: str, value: str) -> Listing:
        if (column, value) not in self._jobs:
            jobs = [job for job in self.client.jobs(self.info.id, **{column: value}) if job.analysis in ANALYSES]
            self._jobs[column, value] = {
                _identity((job.analysis, job.task, job.stage), job.params): job for job in jobs
            }
        return self._jobs[column, value]

    def result(self, job: Job) -> Result:
        """The result of a job that succeeded. Callers must not change it."""
        if (cached := self._caches.results.get(job.key)) is not None:
            return cached
        # Results are fetched by name, and a new stage or a new release gives a name another key.
        address = job.run_id, job.analysis, job.task, job.stage
        params: dict[str, Any] = job.params
        try:
            result = self.client.result(*address, **params)
        except ServerError as error:
            if error.status == 404 and not self.may_request:
                raise KdriftError("The result is out of date. It is computed again when a member opens it.") from None
            if error.status == 404 and self.client.request(*address, **params).key != job.key:
                raise OutdatedError from None
            raise
        if job.stage is None and self.client.run(job.run_id).stages != self.info.stages:
            raise OutdatedError
        return self._caches.results.put(job.key, result)


def _identity(address: Address, params: dict[str, Any]) -> tuple[Address, frozenset[tuple[str, Any]]]:
    defaults = ANALYSES[address[0]].options().model_dump() if params else {}
    return address, frozenset(item for item in params.items() if item not in defaults.items())
