"""The accuracy of the first task, and the mean over the tasks so far, through the stages."""

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.predictions import PERFORMANCE
from kdrift_dashboard.charts.subnetworks import has_subnetworks
from kdrift_dashboard.figures import accuracy_axis, accuracy_line, axis, graph, named_ticks, plain, stage_band
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.wording import shorten


def draw(scene: Scene) -> list[Component | None]:
    """The chosen task joins them, if it is another. A task counts from the stage that ends it."""
    theme, names = scene.theme, scene.stage_names
    learned = np.arange(len(names))[:, None] >= np.array(scene.manifest.task_ends)
    accuracy = np.where(learned, scene.result(PERFORMANCE)["accuracy"][:, : len(scene.ended)], np.nan)
    if np.isnan(accuracy).all():
        return [notice("inapplicable", "No accuracy to show", "Training had diverged.")]
    mean = np.array(
        [row[so_far].mean() if so_far.any() else np.nan for row, so_far in zip(accuracy, learned, strict=True)]
    )
    traces = [accuracy_line("Mean of the tasks so far", names, mean, {"color": theme.text, "dash": "4px,3px"})]
    for task in dict.fromkeys([0, scene.task]):
        line = accuracy_line(scene.ended[task], names, accuracy[:, task], {"color": scene.task_colour(task)})
        traces.append(line | {"name": plain(shorten(scene.ended[task], 18))})
    figure = graph(
        "sequence",
        theme,
        traces,
        scene.selection.run,
        xaxis=axis(
            theme,
            heading="Stage",
            range=[-0.4, len(names) - 0.6],
            showgrid=False,
            fixedrange=True,
            **named_ticks(names),
        ),
        yaxis=accuracy_axis(theme),
        shapes=stage_band(theme, scene.stage),
        showlegend=True,
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    )
    return [figure]


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A point is a stage, unless the task was not yet learned there."""
    return scene.choice_of_stage(marks[0].custom)


VIEW = View(
    key="sequence",
    letter="",
    title="First task and mean",
    hint="A task's line is level if it forgets nothing. The mean also falls with each harder task.",
    usage="Click a stage.",
    draw=draw,
    size=(7, 280),
    needs=(PERFORMANCE,),
    follows=("stage",),
    about="task",
    pick=pick,
    applies=has_subnetworks,
)
