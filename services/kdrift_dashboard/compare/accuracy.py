"""Accuracy over the stages and by task, on one scale (the paper's Figure 5)."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.comparison import mean_and_spread
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_dashboard.compare.columns import awaited, small_print
from kdrift_dashboard.compare.compared_runs import ComparedRuns
from kdrift_dashboard.compare.comparison_view import ComparisonView
from kdrift_dashboard.compare.curves import Curves
from kdrift_dashboard.figures import accuracy_axis, titled
from kdrift_dashboard.scene import Scene

MARGIN = 2


def _percent(scene: Scene) -> np.ndarray:
    return 100 * scene.result(PERFORMANCE)["accuracy"]


def _mean(scene: Scene) -> dict[str, float]:
    accuracy, ends = _percent(scene), scene.manifest.task_ends
    so_far = np.searchsorted(ends, np.arange(len(accuracy)), side="right")
    return {scene.stage_names[stage]: accuracy[stage, :tasks].mean() for stage, tasks in enumerate(so_far) if tasks}


def _final(scene: Scene) -> dict[str, float]:
    accuracy, ends = _percent(scene), scene.manifest.task_ends
    return dict(zip(scene.ended, accuracy[ends[-1]], strict=False)) if ends else {}


def _chosen(scene: Scene) -> dict[str, float]:
    if scene.selection.task is None:
        return {}
    return dict(zip(scene.stages_on_offer, _percent(scene)[scene.stages[0] :, scene.task], strict=True))


def draw(lineup: ComparedRuns) -> list[Component | None]:
    """The mean so far, each task at the end, and the chosen task through the stages."""
    mean, final, chosen = (Curves(lineup, "performance", values) for values in (_mean, _final, _chosen))
    lines = awaited(lineup, "performance", lineup.runs)
    points = [
        mean_and_spread(values)
        for curves in (mean, final, chosen)
        for _, seeds in curves.measured()
        for values in seeds.values()
    ]
    if not (ends := [m + side * np.nan_to_num(s) for m, s in points for side in (-1, 1) if np.isfinite(m)]):
        return lines
    up = accuracy_axis(lineup.theme) | {"range": [max(min(ends) - MARGIN, 0), min(max(ends) + MARGIN, 100)]}
    figures = [
        titled("Mean over the tasks so far", mean.figure("compare-mean", "stage", up)),
        titled("Each task at the end", final.figure("compare-final", "task", up)),
        titled(f"{lineup.selection.task} through the stages", chosen.figure("compare-task", "stage", up)),
    ]
    return [html.Div(figures, className="columns curves"), small_print(lineup), *lines]


ACCURACY = ComparisonView(
    "accuracy",
    "Accuracy",
    "The same mean can hide different histories. Click a task or a stage.",
    draw,
    ("performance",),
    follows=("task", "stage"),
)
