"""(C) The task's loss around the path of checkpoints, and how far that picture can be trusted."""

from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.location import admitted
from kdrift_core.results import Result
from kdrift_core.results.drift import MODEL_DRIFT
from kdrift_dashboard.charts.landscape import SPLITS, checkpoints, landscape, plane_axes
from kdrift_dashboard.charts.stage_window import StageWindow
from kdrift_dashboard.figures import MANY, as_shape, graph
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import unchanged, weights_kept
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, sends
from kdrift_dashboard.wording import count, number, percent

SHOWN = 5e-4
"""Less is 0.000 in the table."""


def draw(scene: Scene) -> list[Component | None]:
    """A plane is drawn as contours, a line as a curve, and a point as the checkpoints' losses alone."""
    drift, theme = scene.result(MODEL_DRIFT), scene.theme
    splits = [0, 1] if scene.manifest.tasks[scene.task].train else [1]
    dimensions, traces = drift["dimensions"], []
    if weights_kept(scene):
        loss = number(drift["true_loss"][1, -1])
        counted = f"No weight that {scene.selection.task} uses has moved: its test loss stays at {loss}."
        return [unchanged("No drift", counted)]
    layout: dict[str, Any] = {"annotations": []}
    for place, split in enumerate(splits):
        suffix, width = str(place + 1) if place else "", 1 / len(splits)
        domain = [place * (width + 0.01), 1 - (len(splits) - 1 - place) * (width + 0.01)]
        drawn = [*landscape(scene, drift, split), *checkpoints(scene, drift, split)]
        traces += [trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"} for trace in drawn]
        across, up = plane_axes(scene, drift)
        layout[f"xaxis{suffix}"] = across | {"domain": domain, "anchor": f"y{suffix}"}
        layout[f"yaxis{suffix}"] = up | {"anchor": f"x{suffix}"}
        heading = {"text": f"{SPLITS[split]} loss", "font": {"color": theme.text, "size": 12}}
        corner = {"x": domain[0], "y": 1, "xref": "paper", "yref": "paper", "showarrow": False}
        layout["annotations"].append(heading | corner | {"xanchor": "left", "yanchor": "bottom"})
    if len(splits) == 2:
        layout["xaxis2"]["matches"] = "x"
        layout["yaxis2"] |= {"matches": "y", "showticklabels": False, "title": None}
    if dimensions == 2:
        layout["shapes"] = [as_shape(trace) for trace in traces if trace["name"] == "selected"]
        traces = [trace for trace in traces if trace["name"] != "selected"]
    tools = ("zoom2d", "pan2d", "resetScale2d") if dimensions else ()
    figure = graph("model", theme, traces, (scene.selection.run, scene.task), tools, **layout)
    return [figure, _table(scene, drift, splits), _trust(scene, drift)]


def _table(scene: Scene, drift: Result, splits: list[int]) -> Component:
    apart = (np.abs(drift["true_loss"] - drift["plane_loss"]) > SHOWN).any() or (drift["off_plane"] > SHOWN).any()
    columns = {"Distance": drift["distance"]} | ({"Off plane": drift["off_plane"]} if apart else {})
    for split in splits:
        for kind, losses in ({"true": "true_loss", "plane": "plane_loss"} if apart else {"loss": "true_loss"}).items():
            columns[f"{SPLITS[split]} {kind}"] = drift[losses][split]
    if (np.abs(drift["new_classes"][1]) > SHOWN).any():
        columns[admitted(scene.manifest).capitalize()] = drift["new_classes"][1]
    listed = scene.stages if len(scene.stages) <= MANY else (scene.stages[0], *StageWindow(scene).stages)
    rows = [
        html.Tr(
            [
                html.Td(name),
                *(html.Td(number(values[stage]), className="number") for values in columns.values()),
            ],
            className="chosen" if stage == scene.stage else "",
            **sends(kind="choose", changes={"stage": name}),
        )
        for stage, name in zip(scene.stages, scene.stages_on_offer, strict=True)
        if stage in listed
    ]
    head = html.Tr([html.Th("Stage"), *(html.Th(name, className="number") for name in columns)])
    return html.Div(html.Table([html.Thead(head), html.Tbody(rows)]), className="scroll checkpoints")


def _trust(scene: Scene, drift: Result) -> Component:
    if drift["dimensions"] == 0:
        return caption("The weights that reach the task have not moved from its own stage.", *drift["notes"])
    remasked = any(scene.task in stage.masks for stage in scene.manifest.stages[scene.stages[0] + 1 :])
    shape = "plane" if drift["dimensions"] == 2 else "line"
    error = f"Interpolation error {percent(drift['error'])} from {count(drift['nodes'], 'node')}"
    return caption(
        f"The {shape} explains {percent(np.nansum(drift['explained']))} of the variance",
        "Only weights that reach the task count",
        "Its masks changed; the plane has the last ones" if remasked else None,
        error if drift["converged"] else html.Span(f"{error}, above the tolerance", className="harm"),
        f"{count(drift['masked'], 'cell')} not finite, left blank" if drift["masked"] else None,
        *drift["notes"],
    )


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A checkpoint is a stage."""
    return {"stage": scene.stage_names[marks[0].custom]}


VIEW = View(
    key="model",
    letter="C",
    title="Model drift",
    hint="The star is the task's own stage. A path up the loss is forgetting; along a contour, it is not.",
    draw=draw,
    size=(6, 470),
    needs=(MODEL_DRIFT,),
    follows=("stage", "window"),
    about="task",
    pick=pick,
)
