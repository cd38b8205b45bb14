"""A request for one analysis: how it is made from what a user asks for, and which other results it needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from kdrift_core.base.records import cause
from kdrift_core.catalog import ANALYSES, Options, Spec, find_analysis
from kdrift_core.errors import UsageError
from kdrift_core.run.manifest import Manifest


@dataclass(frozen=True)
class AnalysisRequest:
    """One analysis of a whole run, of a task, or of a task at a stage. On a server, each is one job."""

    analysis: str
    task: int | None
    stage: int | None
    options: Options

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that differ from their defaults."""
        return self.options.model_dump(exclude_defaults=True)

    def for_need(self, analysis: str, task: int, stage: int) -> "AnalysisRequest":
        """The request for a result that this one reads, with the parameters that the two analyses share."""
        options_type = ANALYSES[analysis].options
        shared = self.options.model_dump(include=set(options_type.model_fields))
        return AnalysisRequest(analysis, task, stage, options_type(**shared))


class Requests:
    """The valid requests of one run."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        # The manifest finds a name by searching its lists, which is too slow for every job of a large run.
        self._task_ends = manifest.task_ends
        self._task_indexes = _by_name_and_index([task.name for task in manifest.tasks])
        self._stage_indexes = _by_name_and_index([stage.name for stage in manifest.stages])

    def request(
        self,
        analysis: str,
        task: int | str | None = None,
        stage: int | str | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> AnalysisRequest:
        """What a user asks for, with task and stage by index or by name. A `UsageError` says what is wrong with it."""
        spec = find_analysis(analysis)
        _require_scope(analysis, spec, has_task=task is not None, has_stage=stage is not None)
        options = _parse_options(analysis, spec, params or {})
        if task is not None:
            task = self._task_indexes[task] if task in self._task_indexes else self.manifest.task_index(task)
        if stage is not None:
            stage = self._stage_indexes[stage] if stage in self._stage_indexes else self.manifest.stage_index(stage)
        if task is not None:
            self._require_learned(analysis, spec, task, stage)
        return AnalysisRequest(analysis, task, stage, options)

    def needs(self, request: AnalysisRequest) -> list[AnalysisRequest]:
        """The requests whose results this one reads."""
        wanted = ANALYSES[request.analysis].needs(self.manifest, request.task or 0, request.stage or 0)
        return [request.for_need(*need) for need in dict.fromkeys(wanted)]

    def with_needs(self, requests: Iterable[AnalysisRequest]) -> list[AnalysisRequest]:
        """These requests and all that they need. Each comes once, and after its own needs."""
        ordered: dict[AnalysisRequest, None] = {}

        def visit(request: AnalysisRequest) -> None:
            if request not in ordered:
                for need in self.needs(request):
                    visit(need)
                ordered[request] = None

        for request in requests:
            visit(request)
        return list(ordered)

    def _require_learned(self, analysis: str, spec: Spec, task: int, stage: int | None) -> None:
        name = self.manifest.tasks[task].name
        if spec.scope != "pair" and task >= len(self._task_ends):
            raise UsageError(f"{name} has not ended yet, and {analysis} starts from a task's own stage.")
        if stage is not None:
            first_stage = self._task_ends[task] if spec.scope == "later pair" else 0
            record = self.manifest.stages[stage]
            if stage < first_stage or task not in record.evaluations:
                raise UsageError(f"{record.name} comes before {name} was learned. Choose a later stage.")


def _by_name_and_index(names: list[str]) -> dict[int | str, int]:
    indexes: dict[int | str, int] = {name: index for index, name in enumerate(names)}
    return indexes | {index: index for index in indexes.values()}


def _require_scope(analysis: str, spec: Spec, has_task: bool, has_stage: bool) -> None:
    if spec.scope == "run":
        if has_task or has_stage:
            raise UsageError(f"{analysis} takes no task and no stage.")
    elif spec.scope == "task":
        if not has_task or has_stage:
            raise UsageError(f"{analysis} takes a task and no stage.")
    elif not (has_task and has_stage):
        raise UsageError(f"{analysis} takes a task and a stage.")


def _parse_options(analysis: str, spec: Spec, params: Mapping[str, Any]) -> Options:
    try:
        return spec.options.model_validate(dict(params))
    except ValidationError as error:
        known = ", ".join(spec.options.model_fields) or "none"
        raise UsageError(f"{analysis}: {cause(error)}. Its parameters: {known}.") from None
