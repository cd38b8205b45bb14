"""(C) The task's loss around the path of checkpoints, and how far that picture can be trusted."""

from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_core.verdict import admitted
from kdrift_dashboard.figures import Trace, axis, colour_bar, graph, hover, named_ticks, plain, ring
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import unchanged, weights_kept
from kdrift_dashboard.theme import scale, translucent
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, sends
from kdrift_dashboard.wording import count, number, percent, shorten

SPLITS = ("Train", "Test")
LEVELS = 14
LOSS_FLOOR = 1e-4
"""Contours are spaced by the logarithm of the loss, which may be exactly 0."""
HEADROOM = 5
"""The colours end at this multiple of the checkpoints' highest loss."""
MAX_LABELS = 10


def draw(scene: Scene) -> list[Component | None]:
    """A plane is drawn as contours, a line as a curve, and a point as the checkpoints' losses alone."""
    drift, theme = scene.result("model_drift"), scene.theme
    splits = [0, 1] if scene.manifest.tasks[scene.task].train else [1]
    dimensions, traces = drift["dimensions"], []
    if weights_kept(scene):
        loss = number(drift["true_loss"][1, -1])
        counted = f"No weight that {scene.selection.task} uses has moved: its test loss stays at {loss}."
        return [unchanged("No drift", counted)]
    layout: dict[str, Any] = {"annotations": [], "margin": {"l": 8, "r": 8, "t": 22, "b": 8}}
    for place, split in enumerate(splits):
        suffix, width = str(place + 1) if place else "", 1 / len(splits)
        domain = [place * (width + 0.01), 1 - (len(splits) - 1 - place) * (width + 0.01)]
        drawn = [*_landscape(scene, drift, split), *_checkpoints(scene, drift, split)]
        traces += [trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"} for trace in drawn]
        across, up = _axes(scene, drift)
        layout[f"xaxis{suffix}"] = across | {"domain": domain, "anchor": f"y{suffix}"}
        layout[f"yaxis{suffix}"] = up | {"anchor": f"x{suffix}"}
        heading = {"text": f"{SPLITS[split]} loss", "font": {"color": theme.text, "size": 12}}
        corner = {"x": domain[0], "y": 1, "xref": "paper", "yref": "paper", "showarrow": False}
        layout["annotations"].append(heading | corner | {"xanchor": "left", "yanchor": "bottom"})
    if len(splits) == 2:
        layout["xaxis2"]["matches"] = "x"
        layout["yaxis2"] |= {"matches": "y", "showticklabels": False, "title": None}
    tools = ("zoom2d", "pan2d", "resetScale2d") if dimensions else ()
    figure = graph("model", theme, traces, (scene.selection.run, scene.task), tools, **layout)
    return [figure, _table(scene, drift, splits), _trust(scene, drift)]


def _axes(scene: Scene, drift: Result) -> tuple[dict[str, Any], dict[str, Any]]:
    theme, loss = scene.theme, axis(scene.theme, "Cross-entropy", rangemode="tozero")
    if drift["dimensions"] == 0:
        return axis(theme, **named_ticks(scene.stages_on_offer, 6)), loss
    titles = [
        f"Direction {index + 1} ({number(share, '.0%')} of variance)" for index, share in enumerate(drift["explained"])
    ]
    if drift["dimensions"] == 1:
        return axis(theme, titles[0]), loss
    across, up = (
        axis(theme, title, range=[values[0], values[-1]], showgrid=False, showline=True, mirror=True)
        for title, values in zip(titles, (drift["x"], drift["y"]), strict=True)
    )
    return across, up


def _landscape(scene: Scene, drift: Result, split: int) -> list[Trace]:
    theme, loss = scene.theme, np.where(np.isfinite(drift["loss"]), drift["loss"], np.nan)
    if drift["dimensions"] == 0 or np.isnan(loss[split]).all():
        return []
    if drift["dimensions"] == 1:
        curve = {"x": drift["x"], "y": loss[split, 0], "mode": "lines", "hoverinfo": "skip"}
        return [curve | {"name": "landscape", "line": {"color": theme.missing, "width": 2}}]
    level = np.log10(np.maximum(loss, LOSS_FLOOR))
    # The loss can explode in a corner, which would leave no contours where the checkpoints are.
    ceiling = np.log10(HEADROOM * np.nanmax([LOSS_FLOOR, *drift["true_loss"].flat, *drift["plane_loss"].flat]))
    low = np.nanmin(level)
    high = max(min(np.nanmax(level), ceiling), low + 1e-3)
    ticks, step = np.linspace(low, high, 9)[1::2], (high - low) / LEVELS
    digits = ".3g" if high - low < 0.5 else ".2g"
    labels = [number(float(format(10**tick, digits)), "g") for tick in ticks]
    contour = {
        "type": "contour",
        "name": "landscape",
        "x": drift["x"],
        "y": drift["y"],
        "z": level[split],
        "contours": {"start": low + step, "end": high - step / 2, "size": step},
        "colorscale": scale(theme.loss),
        "line": {"color": translucent(theme.text, 0.16), "width": 0.6},
        "showscale": split == 1,
        "colorbar": colour_bar("Cross-entropy (log scale)", tickvals=ticks, ticktext=labels),
        "connectgaps": False,
        "hoverinfo": "skip",
    }
    return [contour]


def _checkpoints(scene: Scene, drift: Result, split: int) -> list[Trace]:
    theme, dimensions, stages = scene.theme, drift["dimensions"], np.array(scene.stages)
    x = drift["position"][stages, 0] if dimensions else np.arange(len(stages))
    y = drift["position"][stages, 1] if dimensions == 2 else drift["true_loss"][split, stages]
    texts = [
        f"{scene.stage_names[stage]}\nTrue loss {number(drift['true_loss'][split, stage])}\n"
        f"Plane loss {number(drift['plane_loss'][split, stage])}\n"
        f"Off the plane by {number(drift['off_plane'][stage], '.3g')}"
        for stage in stages
    ]
    named = [
        plain(shorten(name, 12)) if len(stages) <= MAX_LABELS or stage in (stages[0], scene.stage) else ""
        for stage, name in zip(stages, scene.stages_on_offer, strict=True)
    ]
    later = len(stages) - 1
    path = {
        "name": "checkpoints",
        "x": x,
        "y": y,
        "customdata": stages,
        "mode": "lines+markers+text" if dimensions == 2 else "markers+text",
        "text": [f"\N{NO-BREAK SPACE}{name}\N{NO-BREAK SPACE}" for name in named],
        "textposition": "top right" if dimensions == 2 else "top left",
        "textfont": {"color": theme.text},
        "line": {"color": theme.text, "width": 1},
        "marker": {
            "symbol": ["star"] + ["circle"] * later,
            "size": [15, *np.linspace(7, 12, later)],
            "color": [theme.gain] + [theme.harm] * later,
            "opacity": 1,
            "line": {"color": theme.panel, "width": 1},
        },
        "cliponaxis": dimensions == 2,
    } | hover(*texts)
    chosen = [ring(theme, x[place], y[place], 20) for place in np.flatnonzero(stages == scene.stage)]
    return [*chosen, path]


def _table(scene: Scene, drift: Result, splits: list[int]) -> Component:
    columns = {"Distance": drift["distance"], "Off plane": drift["off_plane"]}
    for split in splits:
        columns[f"{SPLITS[split]} true"] = drift["true_loss"][split]
        columns[f"{SPLITS[split]} plane"] = drift["plane_loss"][split]
    if (np.abs(drift["new_classes"][1]) > 1e-6).any():
        columns[admitted(scene.manifest).capitalize()] = drift["new_classes"][1]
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
    hint="The star is the task's own stage. A path across the contours is forgetting; along them, it is not.",
    draw=draw,
    size=(6, 470),
    needs=("model_drift",),
    follows=("stage",),
    about="task",
    pick=pick,
)
