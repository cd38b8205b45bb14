"""What a panel of the comparison declares. It stands in the same frame as a view of one run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from dash.development.base_component import Component

from kdrift_core.protocol.schemas import Job
from kdrift_dashboard.compare.compared_runs import ComparedRun, ComparedRuns
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import View
from kdrift_dashboard.wording import time_left


@dataclass(frozen=True)
class ComparisonView:
    """The fields are as those of `View`, but it draws a `ComparedRuns`, and is as high as what it holds."""

    key: str
    title: str
    hint: str
    draw: Callable[[ComparedRuns], list[Component | None]]
    analyses: tuple[str, ...] = ()
    follows: tuple[str, ...] = ()
    about: Literal["run", "task", "stage"] = "run"
    columns: int = 12

    def view(self, lineup: ComparedRuns | None = None) -> View:
        """For `panel`. Without a lineup it only holds the place."""

        def draw(_: object) -> list[Component | None]:
            return self.draw(lineup) if lineup else [notice("empty", "No runs")]

        return View(f"compare-{self.key}", "", self.title, self.hint, draw, (self.columns, 132), about=self.about)

    def jobs(self, lineup: ComparedRuns) -> list[tuple[ComparedRun, Job]]:
        """Those that it shows or waits for."""
        return [(entry, job) for entry in lineup.runs for job in map(entry.scene.job, self.analyses) if job]

    def inputs(self, lineup: ComparedRuns) -> object:
        """Changes whenever the panel's content would."""
        keys = (*{"run": (), "task": ("task",), "stage": ("task", "stage")}[self.about], "runs", "panel", *self.follows)
        return (
            lineup.theme,
            [(entry.source.version, entry.source.user, entry.source.info.owner) for entry in lineup.runs],
            [getattr(lineup.selection, key) for key in keys],
            [
                (job.id, job.key, job.state, round(entry.source.progress(job), 2), time_left(job.seconds_left))
                for entry, job in self.jobs(lineup)
            ],
        )
