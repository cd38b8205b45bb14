"""A run's units of work: which there are, what each needs, its cache key and its place in the queue."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from kdrift_core.base.records import cause
from kdrift_core.catalog import ANALYSES, Options, Spec
from kdrift_core.errors import InvalidRunError, UsageError
from kdrift_core.limits import MAX_CONFIG_BYTES, MAX_JOBS, RECORD_LESS, LimitError, require_at_most
from kdrift_core.results import Result
from kdrift_core.run.manifest import SUBNETWORK_FIELDS, Manifest

EAGER_TASKS = 20
"""Beyond this many tasks, only the overview and label drift are computed unasked."""
EAGER_PAIRS = MAX_JOBS // 5
"""And beyond this many evaluations of a stage on a task, each of which can bring four jobs."""


@dataclass(frozen=True)
class AnalysisRequest:
    """One analysis of one run, task or (task, stage). Make it with `Planner.unit`."""

    analysis: str
    task: int | None
    stage: int | None
    options: Options

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that differ from their defaults."""
        return self.options.model_dump(exclude_defaults=True)


def find_analysis(analysis: str) -> Spec:
    """An entry of the catalog, or a `UsageError` that lists the choices."""
    if analysis not in ANALYSES:
        raise UsageError(f"There is no analysis {analysis!r:.200}. Choose from: {', '.join(ANALYSES)}.")
    return ANALYSES[analysis]


class Planner:
    """Answers questions about the units of one manifest."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._ends = manifest.task_ends
        self._task_indexes: dict[int | str, int] = {task.name: index for index, task in enumerate(manifest.tasks)}
        self._stage_indexes: dict[int | str, int] = {stage.name: index for index, stage in enumerate(manifest.stages)}
        for indexes in (self._task_indexes, self._stage_indexes):
            indexes.update({index: index for index in indexes.values()})
        self._keys: dict[AnalysisRequest, str] = {}
        self._tasks = [_digest(task.model_dump(exclude={"name", "class_names"})) for task in manifest.tasks]
        apart = {"name", "evaluations", *SUBNETWORK_FIELDS}
        self._stages = [_digest(stage.model_dump(exclude=apart)) for stage in manifest.stages]

    def unit(
        self,
        analysis: str,
        task: int | str | None = None,
        stage: int | str | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> AnalysisRequest:
        """The unit that a user asks for, or a `UsageError` that says what is wrong with the request."""
        spec, manifest = find_analysis(analysis), self.manifest
        wants = {"run": (False, False), "task": (True, False)}.get(spec.scope, (True, True))
        if (task is not None, stage is not None) != wants:
            takes = {"run": "no task and no stage", "task": "a task and no stage"}
            raise UsageError(f"{analysis} takes {takes.get(spec.scope, 'a task and a stage')}.")
        try:
            options = spec.options.model_validate(dict(params or {}))
        except ValidationError as error:
            known = ", ".join(spec.options.model_fields) or "none"
            raise UsageError(f"{analysis}: {cause(error)}. Its parameters: {known}.") from None
        # The manifest searches its lists, which is too slow for each of a large run's jobs.
        if task is not None:
            task = self._task_indexes[task] if task in self._task_indexes else manifest.task_index(task)
        if stage is not None:
            stage = self._stage_indexes[stage] if stage in self._stage_indexes else manifest.stage_index(stage)
        if task is not None:
            name = manifest.tasks[task].name
            if spec.scope != "pair" and task >= len(self._ends):
                raise UsageError(f"{name} has not ended yet, and {analysis} starts from a task's own stage.")
            if stage is not None:
                first = self._ends[task] if spec.scope == "later pair" else 0
                if stage < first or task not in manifest.stages[stage].evaluations:
                    raise UsageError(
                        f"{manifest.stages[stage].name} comes before {name} was learned. Choose a later stage."
                    )
        return AnalysisRequest(analysis, task, stage, options)

    def needs(self, unit: AnalysisRequest) -> list[AnalysisRequest]:
        """The units whose results this one reads."""
        wanted = ANALYSES[unit.analysis].needs(self.manifest, unit.task or 0, unit.stage or 0)
        return [self.needed(unit, *need) for need in dict.fromkeys(wanted)]

    def needed(self, unit: AnalysisRequest, analysis: str, task: int, stage: int) -> AnalysisRequest:
        """One of the needs of `unit`, with the parameters that the two share."""
        kind = ANALYSES[analysis].options
        return AnalysisRequest(analysis, task, stage, kind(**unit.options.model_dump(include=set(kind.model_fields))))

    def with_needs(self, units: Iterable[AnalysisRequest]) -> list[AnalysisRequest]:
        """These units and all that they need, each once and after its needs."""
        ordered: dict[AnalysisRequest, None] = {}

        def visit(unit: AnalysisRequest) -> None:
            if unit not in ordered:
                for need in self.needs(unit):
                    visit(need)
                ordered[unit] = None

        for unit in units:
            visit(unit)
        return list(ordered)

    def initial(self, performance: Result | None = None) -> list[AnalysisRequest]:
        """What an upload computes unasked, each unit after its needs. It grows once `performance` is known."""
        units, small = [], len(self.manifest.tasks) <= EAGER_TASKS and _pairs(self.manifest) <= EAGER_PAIRS
        for name, spec in ANALYSES.items():
            if spec.planned == "when needed" or (spec.planned != "always" and not small):
                continue
            if spec.reads_masks and not self.manifest.has_subnetworks:
                continue
            if spec.scope == "run":
                units.append(self.unit(name))
                continue
            for task in range(len(self._ends)):
                stages: Sequence[int | None] = [None] if spec.scope == "task" else self.manifest.stages_since(task)[1:]
                if spec.planned == "worst stage":
                    stages = [s for s in stages if performance and s == performance["worst_stage"][task]]
                units += [self.unit(name, task, stage) for stage in stages]
        return self.with_needs(units)

    def key(self, unit: AnalysisRequest) -> str:
        """The hash of all that decides a unit's result. Names and the run's id are not part of it."""
        if key := self._keys.get(unit):
            return key
        manifest, spec = self.manifest, ANALYSES[unit.analysis]
        stages = range(len(manifest.stages)) if unit.stage is None else [unit.stage]
        tasks = list(range(len(manifest.tasks))) if unit.task is None else [unit.task]
        if spec.all_tasks:
            tasks = list(manifest.tasks_so_far(stages[-1]))
        key = _digest(
            [
                [unit.analysis, spec.version, unit.options.model_dump(), unit.task, unit.stage],
                [manifest.scenario, manifest.task_head, manifest.batch_size],
                [self._tasks[task] for task in tasks],
                [self._inputs(task, stage) for task in tasks for stage in stages if spec.reads_stages],
                [self.key(need) for need in self.needs(unit)],
                *(self._subnetworks(stage) for stage in stages if spec.reads_masks),
            ]
        )
        # A server keeps its planners, and there is no end to the parameters that it may be asked about.
        if not unit.params:
            self._keys[unit] = key
        return key

    def _inputs(self, task: int, stage: int) -> list[Any]:
        if (evaluation := self.manifest.stages[stage].evaluations.get(task)) is None:
            return [self._stages[stage]]
        # The task's own stage counts too: a task head comes from it.
        own = [self._stages[end] for end in self._ends[task : task + 1] if end < stage]
        return [self._stages[stage], evaluation.model_dump(), own]

    def _subnetworks(self, stage: int) -> list[Any]:
        record = self.manifest.stages[stage]
        # The digest sorts keys, and the order of the layers counts.
        return [record.model_dump(include=set(SUBNETWORK_FIELDS)), list(record.mask_shapes)]

    def priority(self, unit: AnalysisRequest, performance: Result | None = None) -> int:
        """Lower goes first: the overview, then task by task, the most forgotten first once that is known."""
        spec, place = ANALYSES[unit.analysis], list(ANALYSES).index(unit.analysis)
        if unit.task is None or spec.planned == "always" or unit.analysis == "predictions":
            return 0
        rank, elsewhere = unit.task, False
        if performance is not None:
            rank = performance["task_order"].tolist().index(unit.task)
            elsewhere = spec.planned != "when needed" and unit.stage not in (
                None,
                performance["worst_stage"][unit.task],
            )
        # What a task shows when it is opened comes before its other stages.
        return (2 * rank + elsewhere) * len(ANALYSES) + place


def check_upload(manifest: Manifest) -> None:
    """Raise `InvalidRunError` if a run, though it opens as a folder, asks more of a server than one run may."""
    try:
        require_at_most(len(to_json(manifest.config)), MAX_CONFIG_BYTES, "bytes")
    except LimitError as error:
        raise InvalidRunError(
            f"The run's config is too large: {error}. Take its largest entries out of manifest.json."
        ) from None
    try:
        # A run that is anywhere near the limit gets its predictions, its label drifts and the overview.
        require_at_most(_pairs(manifest) + len(manifest.task_ends) + 1, MAX_JOBS, "jobs")
    except LimitError as error:
        raise InvalidRunError(
            f"The run is too large for a server: {error}. Analyse its folder with `analyze`. {RECORD_LESS}"
        ) from None


def _pairs(manifest: Manifest) -> int:
    return sum(len(stage.evaluations) for stage in manifest.stages)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
