"""Each experiment's accuracy by stage and by task, in three figures on one scale (the paper's Figure 5)."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.comparison import mean_and_spread
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_dashboard.compare.columns import curves_caption, missing_results
from kdrift_dashboard.compare.compared_runs import ComparedRuns
from kdrift_dashboard.compare.comparison_view import ComparisonView
from kdrift_dashboard.compare.curves import Curves
from kdrift_dashboard.figures import accuracy_axis, titled
from kdrift_dashboard.scene import Scene

AXIS_MARGIN = 2
"""The y axis extends this many percentage points beyond the curves and their bands."""


def _accuracy_in_percent(scene: Scene) -> np.ndarray:
    return 100 * scene.result(PERFORMANCE)["accuracy"]


def _mean_so_far(scene: Scene) -> dict[str, float]:
    """For each stage, the mean accuracy of the tasks that have ended by then."""
    accuracy = _accuracy_in_percent(scene)
    ended_counts = np.searchsorted(scene.manifest.task_ends, np.arange(len(accuracy)), side="right")
    return {
        scene.stage_names[stage]: accuracy[stage, :ended].mean() for stage, ended in enumerate(ended_counts) if ended
    }


def _final_by_task(scene: Scene) -> dict[str, float]:
    """For each task, its accuracy at the end of the last task."""
    if not scene.ended:
        return {}
    last_end = scene.manifest.task_ends[-1]
    return dict(zip(scene.ended, _accuracy_in_percent(scene)[last_end], strict=False))


def _chosen_task_by_stage(scene: Scene) -> dict[str, float]:
    if scene.selection.task is None:
        return {}
    return dict(zip(scene.stages_on_offer, _accuracy_in_percent(scene)[scene.stages[0] :, scene.task], strict=True))


def _shared_range(*all_curves: Curves) -> list[float] | None:
    """A range within 0 to 100 that holds all these curves with their bands, or None if they have no finite value."""
    extremes = []
    for curves in all_curves:
        for _, seeds in curves.by_group():
            for values in seeds.values():
                mean, spread = mean_and_spread(values)
                if np.isfinite(mean):
                    extremes += [mean - np.nan_to_num(spread), mean + np.nan_to_num(spread)]
    if not extremes:
        return None
    return [max(min(extremes) - AXIS_MARGIN, 0), min(max(extremes) + AXIS_MARGIN, 100)]


def draw(compared: ComparedRuns) -> list[Component | None]:
    """The mean over the tasks so far, each task at the end, and the chosen task through the stages."""
    mean = Curves(compared, PERFORMANCE, _mean_so_far)
    final = Curves(compared, PERFORMANCE, _final_by_task)
    chosen = Curves(compared, PERFORMANCE, _chosen_task_by_stage)
    notices = missing_results(compared, PERFORMANCE, compared.runs)
    y_range = _shared_range(mean, final, chosen)
    if y_range is None:
        return notices
    y_axis = accuracy_axis(compared.theme) | {"range": y_range}
    figures = [
        titled("Mean over the tasks so far", mean.figure("compare-mean", "stage", y_axis)),
        titled("Each task at the end", final.figure("compare-final", "task", y_axis)),
        titled(f"{compared.selection.task} through the stages", chosen.figure("compare-task", "stage", y_axis)),
    ]
    return [html.Div(figures, className="columns curves"), curves_caption(compared), *notices]


ACCURACY = ComparisonView(
    key="accuracy",
    title="Accuracy",
    hint="Runs with the same mean can differ from task to task. Click a task or a stage.",
    draw=draw,
    analyses=(PERFORMANCE,),
    follows=("task", "stage"),
)
