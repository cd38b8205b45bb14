"""All that a view draws from: a run, the selection with its defaults filled in, and the theme."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from kdrift_core.catalog import ANALYSES
from kdrift_core.protocol.schemas import Job
from kdrift_core.results import AnalysisName, TypedResult
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_dashboard.data.parameters import chosen_for
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.data.source import RunSource
from kdrift_dashboard.theme import Theme


class Scene:
    """The default task and stage are the most forgotten; they stay open until `performance` tells which."""

    def __init__(self, source: RunSource, asked: Selection, theme: Theme, shown: Selection) -> None:
        """`shown` is what the screen holds now. It stays while a grown run's overview is computed anew."""
        self.source, self.manifest, self.theme = source, source.manifest, theme
        self.selection = asked
        self.ended = [task.name for task in self.manifest.tasks[: len(self.manifest.task_ends)]]
        self.stage_names = [stage.name for stage in self.manifest.stages]
        if asked.task is not None and asked.task not in self.ended:
            self.selection = asked.choose(task=None)
        overview = self.job(PERFORMANCE)
        waiting = overview is not None and overview.state in ("queued", "running")
        shown = shown if shown.run == asked.run else Selection()
        if self.selection.task is None and self.ended:
            kept = shown.task if shown.task in self.ended else None
            self.selection = replace(self.selection, task=kept if waiting else self._worst_task())
        if self.selection.task is not None and self.selection.stage not in self.stages_on_offer:
            if self.selection.stage is not None:
                self.selection = self.selection.choose(stage=None)
            kept = shown.stage if shown.task == self.selection.task else None
            self.selection = replace(self.selection, stage=kept if waiting else self._worst_stage())

    def at(self, task: int, stage: int, **changes: Any) -> "Scene":
        """The same run, seen from another task or stage."""
        selection = self.selection.choose(task=self.ended[task], stage=self.stage_names[stage], **changes)
        return Scene(self.source, selection, self.theme, selection)

    def _worst_task(self) -> str:
        performance = self.optional(PERFORMANCE)
        order = performance["task_order"] if performance else [0]
        return next(self.ended[task] for task in order if 0 <= task < len(self.ended))

    def _worst_stage(self) -> str:
        performance = self.optional(PERFORMANCE)
        stage = performance["worst_stage"][self.task] if performance else -1
        # Where a task with a subnetwork never loses, the last stage has the most to show: all tasks' masks.
        safe = performance and self.manifest.has_masks and performance["drop"][stage, self.task] <= 0
        return self.stage_names[-1 if safe else stage]

    @cached_property
    def _places(self) -> tuple[dict[str, int], dict[str, int], list[int]]:
        """The manifest searches its lists, and views ask for every mark."""
        tasks, stages = ({name: i for i, name in enumerate(names)} for names in (self.ended, self.stage_names))
        return tasks, stages, self.manifest.task_ends

    @property
    def task(self) -> int:
        """The index of the chosen task."""
        return self._places[0][self.selection.task or ""]

    @property
    def stage(self) -> int | None:
        """The index of the chosen stage."""
        return None if self.selection.stage is None else self._places[1][self.selection.stage]

    @property
    def stages(self) -> range:
        """The chosen task's own stage, and all later ones."""
        return range(self._places[2][self.task], len(self.stage_names))

    @property
    def stages_on_offer(self) -> list[str]:
        """The names of the stages that can be chosen."""
        return self.stage_names[self.stages[0] :] if self.selection.task else []

    def choice_of_stage(self, stage: int) -> dict[str, str]:
        """The change that selects a stage; none if the chosen task was not yet learned there."""
        name = self.stage_names[stage]
        return {"stage": name} if name in self.stages_on_offer else {}

    def address(self, analysis: str) -> tuple[str | None, str | None] | None:
        """The task and stage that an analysis takes from the selection. None while one of them is open."""
        takes = {"run": 0, "task": 1}.get(ANALYSES[analysis].scope, 2)
        task, stage = self.selection.task, self.selection.stage
        if None in (task, stage)[:takes]:
            return None
        return task if takes > 0 else None, stage if takes > 1 else None

    def job(self, analysis: str, **params: Any) -> Job | None:
        """The job of an analysis for this selection, with the chosen parameters unless `params` has others."""
        address, params = self.address(analysis), chosen_for(analysis, self.selection.params) | params
        return None if address is None else self.source.job(analysis, *address, **params)

    def optional(self, analysis: AnalysisName[TypedResult], **params: Any) -> TypedResult | None:
        """The result of an analysis for this selection, if there is one."""
        return self.result_of(analysis, self.job(analysis, **params))

    def result_of(self, analysis: AnalysisName[TypedResult], job: Job | None) -> TypedResult | None:
        """The result of any job of an analysis, if the job has one."""
        if job is None or job.state != "succeeded" or job.not_applicable is not None:
            return None
        assert job.analysis == analysis
        return cast(TypedResult, self.source.result(job))

    def result(self, analysis: AnalysisName[TypedResult]) -> TypedResult:
        """The result of an analysis in the view's `needs`."""
        result = self.optional(analysis)
        if result is None:
            raise LookupError(f"{analysis} is not among the view's needs")
        return result

    @cached_property
    def class_names(self) -> dict[int, str]:
        """Names by label, as seen from the chosen task."""
        return self.manifest.class_names(self.task)

    @cached_property
    def _class_places(self) -> dict[int, int]:
        labels = dict.fromkeys(label for task in self.manifest.tasks for label in task.classes)
        return {label: place for place, label in enumerate(labels)}

    def class_colour(self, label: int) -> str:
        """A class's colour in every view. The classes of a task get neighbouring, and so distinct, ones."""
        return self.theme.classes[self._class_places.get(label, label) % len(self.theme.classes)]

    def task_colour(self, task: int) -> str:
        """A task's colour in every view."""
        return self.theme.classes[task % len(self.theme.classes)]

    def chosen(self, sample: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Which of these samples are selected: all, unless samples or classes narrow them."""
        mask = np.ones(len(sample), bool)
        for values, wanted in ((sample, self.selection.samples), (label, self.selection.classes)):
            if wanted:
                mask &= np.isin(values, wanted)
        return mask
