"""(F) The information about the task's labels that each filter has lost: by layer, then filter by filter."""

from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_dashboard.figures import Trace, axis, colour_bar, filter_axis, graph, hover, named_ticks, plain
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import information_kept, no_later_stage, notice, unchanged
from kdrift_dashboard.theme import scale, translucent
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, menu, swatch
from kdrift_dashboard.wording import count, number

STANDARD_ERRORS = 2
"""A change within this many is drawn as none. With one, a third of all pure noise would be coloured."""
SMALLEST_LIMIT = 0.02
"""Bits at the ends of the colour scale, so that where nothing changed, nothing looks alarming."""


def _by_layer(scene: Scene) -> dict[str, np.ndarray]:
    """Each layer's finite changes over all later stages."""
    result = scene.result("information")
    delta = result["delta"][scene.stages[1] :]
    blocks = {name: delta[:, result["filter_layer"] == index] for index, name in enumerate(result["layers"])}
    return {name: block[np.isfinite(block)] for name, block in blocks.items()}


def _layer(scene: Scene, changes: dict[str, np.ndarray]) -> str:
    """The chosen layer; by default the one whose filters lost the most."""
    if scene.selection.layer in changes:
        return scene.selection.layer
    return max(changes, key=lambda name: changes[name].clip(0).mean() if changes[name].size else -1)


def draw(scene: Scene) -> list[Component | None]:
    """Box plots of all layers above the heat map of one."""
    result, changes = scene.result("information"), _by_layer(scene)
    if not any(values.size for values in changes.values()):
        return [notice("inapplicable", "Nothing to compare", "No filter has a value at a later stage.")]
    if information_kept(scene):
        used = np.isfinite(result["delta"][scene.stages[0]])
        counted = f"{scene.selection.task} uses {used.sum():,} of {count(len(used), 'filter')}, and none has changed."
        return [unchanged("No information lost", counted)]
    layer = _layer(scene, changes)
    filters = np.flatnonzero(result["filter_layer"] == result["layers"].index(layer))
    # One scale for all layers, which a few outliers do not wash out.
    limit = max(float(np.percentile(np.abs(np.concatenate(list(changes.values()))), 99.5)), SMALLEST_LIMIT)
    tools = html.Div([menu("layer", changes, layer), _key(scene, result, filters)], className="tools")
    return [_boxes(scene, changes, layer), tools, _heat_map(scene, layer, filters, limit)]


def _boxes(scene: Scene, changes: dict[str, np.ndarray], layer: str) -> Component:
    theme, names = scene.theme, list(changes)
    spread = np.array(
        [np.percentile(v, [0, 25, 50, 75, 100]) if v.size else np.full(5, np.nan) for v in changes.values()]
    )
    traces: list[Trace] = []
    width = min(0.45, 0.05 * len(names))
    for colour, wanted in ((theme.harm, spread[:, 2] > 0), (theme.gain, spread[:, 2] <= 0)):
        box = dict(zip(("lowerfence", "q1", "median", "q3", "upperfence"), spread[wanted].T, strict=True))
        style = {
            "line": {"color": colour, "width": 1.2},
            "fillcolor": translucent(colour, 0.2),
            "width": width,
        }
        traces.append(box | style | {"type": "box", "x": np.flatnonzero(wanted), "hoverinfo": "skip"})
    texts = (
        f"{name}\nMedian {number(median)} bits\nQuartiles {number(low)} to {number(high)}"
        for name, (_, low, median, high, _) in zip(names, spread, strict=True)
    )
    # Unseen columns take the pointer, so that a flat box is as easy to click as a tall one.
    places = np.arange(len(names))
    columns = {"type": "bar", "name": "layers", "x": places, "y": np.ones(len(names)), "customdata": places}
    traces.append(columns | {"yaxis": "y2", "width": 1, "marker": {"opacity": 0}} | hover(*texts))
    band = {"type": "rect", "x0": names.index(layer) - 0.5, "x1": names.index(layer) + 0.5, "y0": 0, "y1": 1}
    return graph(
        "layers",
        theme,
        traces,
        (scene.selection.run, scene.task),
        xaxis=axis(theme, range=[-0.5, len(names) - 0.5], showgrid=False, autotickangles=[0, -25])
        | named_ticks(names, 26, 24),
        yaxis=axis(theme, "Information lost (bits)", zeroline=True, fixedrange=True),
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        shapes=[band | {"yref": "paper", "layer": "below", "line": {"width": 0}, "fillcolor": theme.tint}],
    )


def _heat_map(scene: Scene, layer: str, filters: np.ndarray, limit: float) -> Component:
    result, theme, later = scene.result("information"), scene.theme, scene.stages[1:]
    delta, error, information, chance = (
        result[name][later[0] :, filters].astype(float) for name in ("delta", "standard_error", "information", "chance")
    )
    errors = " ± %{customdata[1]:.3f}" if np.isfinite(error).any() else ""
    rows, ticks = [plain(name) for name in scene.stages_on_offer[1:]], named_ticks(scene.stages_on_offer[1:], 8, 20)
    cells = {
        "type": "heatmap",
        "x": result["filter_channel"][filters],
        "y": rows,
        "z": np.where(np.abs(delta) <= STANDARD_ERRORS * error, 0, delta).round(4),
        "zmin": -limit,
        "zmax": limit,
        "colorscale": scale(theme.change),
        "colorbar": colour_bar("Lost (bits)", nticks=5),
        "customdata": np.dstack([delta, error, information, chance]).round(3),
        "hovertemplate": "Filter %{x} at %{y}<br>Lost %{customdata[0]:.3f}" + errors + " bits<br>"
        "Holds %{customdata[2]:.3f}, and %{customdata[3]:.3f} by chance<extra></extra>",
        "hoverongaps": False,
    }
    chosen = scene.selection.filter if scene.selection.layer == layer else None
    chosen = chosen if chosen in result["filter_channel"][filters].tolist() else None
    across = filter_axis(theme, len(filters), chosen)
    return graph(
        "filters",
        theme,
        [cells],
        (scene.selection.run, scene.task, layer, across["range"]),
        xaxis=across,
        yaxis=axis(theme, "Stage", type="category", autorange="reversed", showgrid=False, fixedrange=True)
        | ticks
        # A position would be taken for the stage of that name, where stages are named by numbers.
        | {"tickvals": [rows[place] for place in ticks["tickvals"]]},
        plot_bgcolor=theme.missing,
        shapes=_outlines(scene, chosen),
    )


def _outlines(scene: Scene, channel: int | None) -> list[dict[str, Any]]:
    frame, later, outlines = (
        {"type": "rect", "line": {"color": scene.theme.accent, "width": 1.5}},
        scene.stages[1:],
        [],
    )
    if scene.stage is not None and scene.stage in later:
        row = later.index(scene.stage)
        outlines.append(frame | {"xref": "paper", "x0": 0, "x1": 1, "y0": row - 0.5, "y1": row + 0.5})
    if channel is not None:
        outlines.append(frame | {"yref": "paper", "y0": 0, "y1": 1, "x0": channel - 0.5, "x1": channel + 0.5})
    return outlines


def _key(scene: Scene, result: Result, filters: np.ndarray) -> Component:
    theme, known = scene.theme, np.isfinite(result["standard_error"]).any()
    noise = f"within {STANDARD_ERRORS} standard errors" if known else "no change (one batch: noise is unknown)"
    entries = {
        "forgotten": theme.change[-1],
        "gained": theme.change[0],
        noise: theme.change[len(theme.change) // 2],
        "unused or diverged": theme.missing,
    }
    return caption(
        count(len(filters), "filter"),
        *([swatch(colour), text] for text, colour in entries.items()),
        f"A filter holds at most {number(result['ceiling'], '.2f')} bits",
    )


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A box is a layer; a cell is a filter and a stage."""
    result, mark = scene.result("information"), marks[0]
    if mark.cell is None:
        return {"layer": result["layers"][mark.custom]}
    layer, (row, column) = _layer(scene, _by_layer(scene)), mark.cell
    channels = result["filter_channel"][result["filter_layer"] == result["layers"].index(layer)]
    return {"layer": layer, "filter": int(channels[column]), "stage": scene.stages_on_offer[1 + row]}


VIEW = View(
    key="information",
    letter="F",
    title="Information drift",
    hint="What filters have lost about the task's labels. A box spans a layer's later stages: click one.",
    draw=draw,
    size=(9, 500),
    needs=("information",),
    follows=("stage", "layer", "filter"),
    about="task",
    instead=no_later_stage,
    pick=pick,
)
