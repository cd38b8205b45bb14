"""(F) The information about the task's labels that each filter has lost: by layer, then filter by filter."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_dashboard.figures import Trace, axis, graph, hover, named_ticks
from kdrift_dashboard.information_map import colour_key, colour_limit, heat_map
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import information_kept, no_later_stage, notice, unchanged
from kdrift_dashboard.theme import translucent
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import menu
from kdrift_dashboard.wording import count, number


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
    limit = colour_limit(np.concatenate(list(changes.values())))
    tools = html.Div([menu("layer", changes, layer), colour_key(scene, result, filters)], className="tools")
    return [_boxes(scene, changes, layer), tools, heat_map(scene, layer, filters, limit)]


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
