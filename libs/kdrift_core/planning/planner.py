"""What a server computes for a run without being asked, and in which order."""

from collections.abc import Sequence
from functools import cached_property

from kdrift_core.catalog import ANALYSES, Spec
from kdrift_core.limits import MAX_JOBS
from kdrift_core.planning.cache_keys import CacheKeys
from kdrift_core.planning.requests import AnalysisRequest, Requests
from kdrift_core.results.predictions import Performance

EAGER_TASKS = 20
"""A run with more tasks is large: only its overview and label drift are computed without being asked."""
EAGER_EVALUATIONS = MAX_JOBS // 5
"""So is a run with more evaluations of a stage on a task, since each can bring four further jobs."""


class Planner(Requests):
    """The requests of one run, with the keys of their results and their places in the queue."""

    def key(self, request: AnalysisRequest) -> str:
        """The key under which a request's result is stored."""
        return self._cache_keys.key(request)

    def initial(self, performance: Performance | None = None) -> list[AnalysisRequest]:
        """What an upload computes, each request after its needs. The list grows once `performance` is known."""
        manifest = self.manifest
        is_small = len(manifest.tasks) <= EAGER_TASKS and manifest.evaluation_count <= EAGER_EVALUATIONS
        requests = []
        for name, spec in ANALYSES.items():
            if spec.planned == "when needed" or (spec.planned != "always" and not is_small):
                continue
            if spec.reads_masks and not manifest.has_subnetworks:
                continue
            if spec.scope == "run":
                requests.append(self.request(name))
                continue
            for task in range(len(self._task_ends)):
                requests += [self.request(name, task, stage) for stage in self._stages(spec, task, performance)]
        return self.with_needs(requests)

    def priority(self, request: AnalysisRequest, performance: Performance | None = None) -> int:
        """Lower numbers are served first: the overview, and then task by task, the most forgotten first.

        A task opens at its worst stage, so the jobs of that stage come before those of its other stages.
        """
        spec = ANALYSES[request.analysis]
        if spec.urgent or request.task is None:
            return 0
        task_rank = request.task
        is_other_stage = False
        if performance is not None:
            task_rank = performance["task_order"].tolist().index(request.task)
            worst_stage = performance["worst_stage"][request.task]
            is_other_stage = spec.planned != "when needed" and request.stage not in (None, worst_stage)
        group = 2 * task_rank + int(is_other_stage)
        return group * len(ANALYSES) + list(ANALYSES).index(request.analysis)

    @cached_property
    def _cache_keys(self) -> CacheKeys:
        return CacheKeys(self)

    def _stages(self, spec: Spec, task: int, performance: Performance | None) -> Sequence[int | None]:
        stages: Sequence[int | None] = [None] if spec.scope == "task" else self.manifest.stages_since(task)[1:]
        if spec.planned == "worst stage":
            return [stage for stage in stages if performance and stage == performance["worst_stage"][task]]
        return stages
