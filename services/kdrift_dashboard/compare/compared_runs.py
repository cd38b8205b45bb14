"""The compared runs as the API has them now, grouped into experiments and seen at one task and stage."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from kdrift_core.errors import ServerError
from kdrift_core.findings.comparison import merged, seeds_of
from kdrift_core.findings.seeds import averaged_together
from kdrift_core.planning.planner import EAGER_TASKS
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.recovery import RECOVERY
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.data.source import ApiSource, Caches
from kdrift_dashboard.data.viewer import Viewer
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import accuracy_kept
from kdrift_dashboard.theme import Theme
from kdrift_dashboard.wording import count, setting

MAX_RUNS = 30
GAP = "-"
"""Stands in `runs` for an experiment that was taken out, so that the others keep their colours."""


def ids_in(listed: str | None) -> list[str]:
    """The distinct run ids in a key of the selection, in their order."""
    return list(dict.fromkeys(re.findall(r"\b[0-9a-f]{16}\b", listed or "")))[:MAX_RUNS]


@dataclass(eq=False)
class ComparedRun:
    """One compared run. Its scene has no task, or no stage, where the run lacks the chosen one."""

    source: ApiSource
    scene: Scene
    colour: str
    label: str
    seed: str
    """What tells it from the other runs of its group."""

    @property
    def id(self) -> str:
        """The run's."""
        return self.source.info.id

    def page(self, **changes: object) -> Selection:
        """The run's own page, at the same task and stage."""
        return replace(self.scene.selection, panel=None, window=None, span=None).choose(**changes)


@dataclass(eq=False)
class SeedGroup:
    """The seeds of one experiment."""

    label: str
    colour: str
    settings: dict[str, Any]
    runs: list[ComparedRun]
    shown: ComparedRun
    """The one that is drawn where seeds cannot be averaged."""
    other_tests: bool
    """Whether further seeds of it are kept apart for their test sets."""


class ComparedRuns:
    """Tasks, stages and layers of different runs are matched by name."""

    def __init__(self, viewer: Viewer, caches: Caches, asked: Selection, theme: Theme) -> None:
        self.theme, self.deleted, sources = theme, list[str](), []
        for run_id in ids_in(asked.runs):
            try:
                sources.append(ApiSource(viewer, caches, run_id))
            except ServerError as error:
                if error.status != 404:
                    raise
                self.deleted.append(run_id)
        self.groups = _grouped(sources, theme, asked)
        self.runs = [entry for group in self.groups for entry in group.runs]
        common = {key: getattr(asked, key) for key in ("window", "layer", "span", "panel")}
        self.tasks = merged(entry.scene.ended for entry in self.runs)
        task = asked.task if asked.task in self.tasks else self._worst(lambda s: s.ended, _final_drop)
        for entry in self.runs:
            _point(entry.scene, task=task if task in entry.scene.ended else None, **common)
        self.stages = merged(entry.scene.stages_on_offer for entry in self.runs)
        stage = asked.stage if asked.stage in self.stages else self._worst(lambda s: s.stages_on_offer[::-1], _drop)
        for entry in self.runs:
            _point(entry.scene, stage=stage if stage in entry.scene.stages_on_offer else None)
        self.selection = replace(asked, task=task, stage=stage)
        self._by_default = asked.task is None and asked.stage is None

    def _worst(self, names: Callable[[Scene], list[str]], drop: Callable[[Scene, str], float]) -> str | None:
        """Among the names that the most runs have, the one with the largest mean drop."""
        drops = defaultdict(list)
        for entry in self.runs:
            for name in names(entry.scene):
                drops[name].append(np.nan_to_num(drop(entry.scene, name)) if entry.scene.optional(PERFORMANCE) else 0)
        return max(drops, key=lambda name: (len(drops[name]), fmean(drops[name])), default=None)

    def lacking(self, analysis: str) -> list[ComparedRun]:
        """The runs that need an analysis of the chosen task and stage, and have no job for it.

        Only a loss has a cause, and blame, which is slow, is read only of the seeds on show.
        """
        return [
            entry
            for entry in ([group.shown for group in self.groups] if analysis == "blame" else self.runs)
            if entry.scene.address(analysis) and not entry.scene.job(analysis)
            if analysis not in ("recovery", "blame") or not accuracy_kept(entry.scene)
        ]

    def request_verdicts(self) -> bool:
        """Ask for the causes on show as the comparison opens, since each run has only those of its own worst stages."""
        if not self._by_default or not all(entry.scene.optional(PERFORMANCE) for entry in self.runs):
            return False
        shown = [group.shown for group in self.groups if group.shown.source.may_request]
        wanted = [e for e in self.lacking(RECOVERY) if e in shown and len(e.scene.ended) <= EAGER_TASKS]
        for entry in reversed(wanted):
            entry.source.request(RECOVERY, self.selection.task, self.selection.stage)
        return bool(wanted)

    def request(self, analysis: str) -> None:
        """Ask for an analysis in every run that lacks it. The latest request is served first."""
        for entry in reversed(self.lacking(analysis)):
            entry.source.request(analysis, *entry.scene.address(analysis) or (None, None))


def _point(scene: Scene, **keys: Any) -> None:
    # A scene would fall back on its run's own default, and so compare unlike things.
    scene.selection = replace(scene.selection, **keys)


def _final_drop(scene: Scene, task: str) -> float:
    return scene.result(PERFORMANCE)["drop"][-1, scene.manifest.task_index(task)]


def _drop(scene: Scene, stage: str) -> float:
    return scene.result(PERFORMANCE)["drop"][scene.manifest.stage_index(stage), scene.task]


def _grouped(sources: list[ApiSource], theme: Theme, asked: Selection) -> list[SeedGroup]:
    groups: list[SeedGroup] = []
    chosen = ids_in(asked.seeds)
    # `sgd on split-cifar10` is just `sgd` where all runs are on that.
    tails = {"".join(source.name.partition(" on ")[1:]) for source in sources}
    shared = tails.pop() if len(tails) == 1 else ""
    for experiment in averaged_together(sources, [source.manifest for source in sources]):
        # A seed that is still training must not be averaged with those that have finished.
        by_stages = defaultdict(list)
        for place in experiment.members:
            by_stages[tuple(stage.name for stage in sources[place].manifest.stages)].append(sources[place])
        for stages, members in by_stages.items():
            label = experiment.label.replace(shared, "", 1)
            label += f" ({count(len(stages), 'stage')})" if len(by_stages) > 1 else ""
            label += f" ({members[0].info.id[:6]})" if any(group.label == label for group in groups) else ""
            gaps = (asked.runs or "").partition(members[0].info.id)[0].count(GAP)
            colour = theme.classes[(len(groups) + gaps) % len(theme.classes)]
            entries = [
                ComparedRun(source, _scene(source, theme), colour, label + f", {seed}" * (len(members) > 1), seed)
                for source, seed in zip(members, _seeds(members), strict=True)
            ]
            shown = next((entry for entry in entries if entry.id in chosen), entries[0])
            groups.append(SeedGroup(label, colour, experiment.settings, entries, shown, experiment.other_tests))
    return groups


def _scene(source: ApiSource, theme: Theme) -> Scene:
    return Scene(source, Selection(run=source.info.id), theme, Selection())


def _seeds(members: list[ApiSource]) -> list[str]:
    seeds = ["/".join(map(setting, seeds_of(source.config).values())) for source in members]
    uses = Counter(seeds)
    return [
        f"seed {seed}" if seed and uses[seed] == 1 else source.info.id[:6]
        for source, seed in zip(members, seeds, strict=True)
    ]
