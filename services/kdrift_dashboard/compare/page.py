"""The comparison's panels in the order of the page, and its part of the bar."""

from dash import html
from dash.development.base_component import Component

from kdrift_core.catalog import ANALYSES
from kdrift_core.protocol.schemas import Job, JobCounts
from kdrift_dashboard.compare.accuracy import ACCURACY
from kdrift_dashboard.compare.compared_runs import ComparedRun, ComparedRuns
from kdrift_dashboard.compare.layers import LAYERS
from kdrift_dashboard.compare.planes import PLANES
from kdrift_dashboard.compare.samples import SAMPLES
from kdrift_dashboard.compare.scores import SCORE_TABLE, SETTINGS
from kdrift_dashboard.compare.verdicts import VERDICTS
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.widgets import link, menu
from kdrift_dashboard.wording import count

COMPARISON_VIEWS = (SCORE_TABLE, SETTINGS, ACCURACY, VERDICTS, PLANES, LAYERS, SAMPLES)


def context(lineup: ComparedRuns) -> list[Component]:
    """The bar's title, task and stage."""
    ticked = Selection(runs=",".join(entry.id for entry in lineup.runs))
    return [
        html.H1(f"Comparing {count(len(lineup.runs), 'run')}"),
        menu("task", lineup.tasks, lineup.selection.task),
        menu("stage", lineup.stages, lineup.selection.stage),
        link("Add or remove runs", ticked, className="place"),
    ]


def scene_for_frames(lineup: ComparedRuns) -> Scene:
    """A scene that has the chosen task and stage, for the panels' frames."""
    return max((entry.scene for entry in lineup.runs), key=lambda scene: scene.selection.stage is not None)


def all_jobs(lineup: ComparedRuns) -> JobCounts:
    """Of all the runs together."""
    counts = [entry.source.info.jobs for entry in lineup.runs]
    return JobCounts(**{state: sum(getattr(each, state) for each in counts) for state in JobCounts.model_fields})


def jobs_most_urgent_last(lineup: ComparedRuns) -> list[tuple[ComparedRun, Job]]:
    """The jobs in sight, with the most urgent last: quick analyses come before slow ones in every run."""
    in_sight = [
        aspect for aspect in COMPARISON_VIEWS if aspect.view().key == lineup.selection.panel
    ] or COMPARISON_VIEWS
    jobs = {job.id: (entry, job) for aspect in in_sight for entry, job in aspect.jobs(lineup)}
    return sorted(jobs.values(), key=lambda pair: list(ANALYSES).index(pair[1].analysis))[::-1]


def nothing_left(lineup: ComparedRuns) -> Component:
    """The page without a single run."""
    detail = (
        "The runs in this link have been deleted." if lineup.deleted else "Tick runs in the list, then compare them."
    )
    return notice("empty", "No runs to compare", detail, link("All runs", Selection()))
