"""(A) The dot plot of each task's forgetting by stage."""

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.predictions import PERFORMANCE
from kdrift_dashboard.figures import (
    MANY,
    Trace,
    axis,
    colour_bar,
    csv_column,
    graph,
    hover,
    level,
    named_cells,
    named_ticks,
    ring,
)
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import no_forgetting_yet, notice
from kdrift_dashboard.theme import scale
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption
from kdrift_dashboard.wording import percent, points

OTHER_TASKS = 0.75
"""Their opacity: this is the overview, so they must stay readable."""


def draw(scene: Scene) -> list[Component | None]:
    """One column of dots for each task that has ended. Many tasks get a column of cells each."""
    performance = scene.result(PERFORMANCE)
    lost = 100 * performance["drop"][:, : len(scene.ended)]
    if not np.nan_to_num(lost).any() and not performance["diverged"].any():
        return [notice("good", "Nothing forgotten", "Every task keeps exactly its accuracy, at every later stage.")]
    figure = _dot_plot(scene, lost) if len(scene.ended) <= MANY else _heat_map(scene, lost)
    diverged = [name for name, flag in zip(scene.stage_names, performance["diverged"], strict=True) if flag]
    if diverged:
        return [figure, caption(f"Diverged, so without dots: {', '.join(diverged)}")]
    return [
        figure,
        None if (lost > 0).any() else notice("good", "Nothing forgotten", "No task lost accuracy."),
    ]


def _heat_map(scene: Scene, lost: np.ndarray) -> Component:
    theme, limit = scene.theme, max(1, np.nanmax(np.abs(lost), initial=0))
    cells = {
        "type": "heatmap",
        "name": "cells",
        "z": lost.round(1),
        "zmin": -limit,
        "zmax": limit,
        "colorscale": scale(theme.change),
        "colorbar": colour_bar("Accuracy lost (pp)", nticks=5),
        "hovertemplate": "%{x} at %{y}<br>Lost %{z} pp<extra></extra>",
        "hoverongaps": False,
    }
    chosen = {} if scene.stage is None else {"x": scene.stage, "y": scene.task}
    return graph(
        "forgetting",
        theme,
        [cells],
        scene.selection.run,
        ("zoom2d", "resetScale2d"),
        xaxis=named_cells(theme, scene.ended, "Task") | {"range": [-0.5, lost.shape[1] - 0.5]},
        yaxis=named_cells(theme, scene.stage_names, "Stage") | {"range": [-0.5, len(lost) - 0.5]},
        shapes=[level(place, theme.text, across) | {"layer": "above"} for across, place in chosen.items()],
        plot_bgcolor=theme.line,
    )


def _dot_plot(scene: Scene, lost: np.ndarray) -> Component:
    theme = scene.theme
    final = {
        "name": "last stage",
        "x": np.arange(len(scene.ended)),
        "y": lost[-1],
        "mode": "lines",
        "hoverinfo": "skip",
    }
    traces = [final | {"line": {"dash": "4px,4px", "width": 1.2, "color": theme.muted}}, _dots(scene, lost)]
    if scene.stage is not None and np.isfinite(lost[scene.stage, scene.task]):
        traces.append(ring(theme, scene.task, lost[scene.stage, scene.task]))
    extent = {"include": [0, 1]}
    return graph(
        "forgetting",
        theme,
        traces,
        scene.selection.run,
        xaxis=axis(theme, heading="Task", range=[-0.5, len(scene.ended) - 0.5], **named_ticks(scene.ended, 10)),
        yaxis=axis(theme, "Accuracy lost (pp)", zeroline=True, fixedrange=True, autorangeoptions=extent),
    )


def _dots(scene: Scene, lost: np.ndarray) -> Trace:
    performance, names = scene.result(PERFORMANCE), scene.stage_names
    stages, tasks = np.nonzero(np.isfinite(lost))
    texts = []
    for stage, task in zip(stages, tasks, strict=True):
        text = f"{scene.ended[task]} at {names[stage]}\nLost {points(performance['drop'][stage, task])}"
        text += f"\nAccuracy {percent(performance['accuracy'][stage, task])}"
        if scene.manifest.scenario == "class":
            text += f"\nGiven the task {percent(performance['accuracy_given_task'][stage, task])}"
        texts.append(text)
    marker = {
        "size": 11,
        "color": stages,
        "cmin": 0,
        "cmax": len(names) - 1,
        "colorscale": scale(scene.theme.stages),
        "colorbar": colour_bar("Stage", **named_ticks(names, 6, 10)),
        "opacity": np.where(tasks == scene.task, 1, OTHER_TASKS),
        "line": {"width": 0.5, "color": scene.theme.panel},
    }
    dots = {"name": "dots", "x": tasks, "y": lost[stages, tasks], "mode": "markers", "marker": marker}
    dots["meta"] = {"columns": {"Stage": csv_column(names, stages)}}
    return dots | {"customdata": np.column_stack([tasks, stages]), "cliponaxis": False} | hover(*texts)


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A dot or a cell is a task and a stage."""
    task, stage = marks[0].cell[::-1] if marks[0].cell else marks[0].custom
    return {"task": scene.ended[task], "stage": scene.stage_names[stage]}


VIEW = View(
    key="forgetting",
    letter="A",
    title="Forgetting by stage",
    hint="Each mark is the accuracy that a task has lost at one stage.",
    usage="Click one.",
    draw=draw,
    size=(5, 300),
    needs=(PERFORMANCE,),
    follows=("task", "stage"),
    instead=no_forgetting_yet,
    pick=pick,
)
