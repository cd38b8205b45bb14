"""(F) The information about the task's labels that each filter has lost: by layer, then filter by filter."""

import math

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results.drift import INFORMATION
from kdrift_core.results.filters import layer_sizes
from kdrift_core.results.saliency import SALIENCY
from kdrift_dashboard.charts.filter_columns import FilterColumns
from kdrift_dashboard.charts.information_map import cells_in_sight, colour_key, colour_limit, heat_map
from kdrift_dashboard.charts.samples import lit_filters, lit_marks, lit_tags
from kdrift_dashboard.charts.stage_window import WINDOW, StageWindow
from kdrift_dashboard.figures import Trace, axis, graph, hover, named_ticks
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import ROUNDING, information_kept, no_later_stage, notice, unchanged
from kdrift_dashboard.theme import translucent
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import menu
from kdrift_dashboard.wording import count, number


def _by_layer(scene: Scene, stages: range) -> dict[str, np.ndarray]:
    """Each layer's finite changes over these stages, in rising order."""
    result = scene.result(INFORMATION)
    sizes = layer_sizes(result)
    blocks = np.split(result["delta"][list(stages)], np.cumsum(list(sizes.values()))[:-1], axis=1)
    return {name: np.sort(block[np.isfinite(block)]) for name, block in zip(sizes, blocks, strict=True)}


def _throughout(scene: Scene) -> dict[str, np.ndarray]:
    """The same over stages spread across the run, so that no move of the window changes layer or colours."""
    later = scene.stages[1:]
    return _by_layer(scene, later[:: math.ceil(len(later) / WINDOW)])


def _layer(scene: Scene, changes: dict[str, np.ndarray]) -> str:
    """The chosen layer; by default the one whose filters lost the most."""
    if scene.selection.layer in changes:
        return scene.selection.layer
    return max(changes, key=lambda name: changes[name].clip(0).mean() if changes[name].size else -1)


def draw(scene: Scene) -> list[Component | None]:
    """Box plots of all layers above the heat map of one."""
    result, changes, window = scene.result(INFORMATION), _throughout(scene), StageWindow(scene)
    sizes = np.abs(np.concatenate(list(changes.values())))
    if not sizes.size:
        return [notice("inapplicable", "Nothing to compare", "No filter has a value at a later stage.")]
    if sizes.max() < ROUNDING and information_kept(scene):
        used = np.isfinite(result["delta"][scene.stages[0]])
        counted = f"{scene.selection.task} uses {used.sum():,} of {count(len(used), 'filter')}, and none has changed."
        return [unchanged("No information lost", counted)]
    layer = _layer(scene, changes)
    filters = np.flatnonzero(result["filter_layer"] == result["layers"].index(layer))
    tools = [menu("layer", changes, layer), FilterColumns(scene, len(filters)).controls(), window.controls()]
    return [
        _boxes(scene, changes if window.whole else _by_layer(scene, window.stages), layer),
        html.Div(tools, className="tools"),
        lit_tags(scene),
        heat_map(scene, layer, filters, colour_limit(sizes)),
        colour_key(scene, result, filters),
    ]


def _quartiles(ordered: np.ndarray) -> np.ndarray:
    """With both ends. Reading them off is quicker than `np.percentile`."""
    if not ordered.size:
        return np.full(5, np.nan)
    places = np.linspace(0, len(ordered) - 1, 5)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return below + (above - below) * (places % 1)


def _boxes(scene: Scene, changes: dict[str, np.ndarray], layer: str) -> Component:
    theme, names = scene.theme, list(changes)
    spread = np.array([_quartiles(values) for values in changes.values()])
    traces: list[Trace] = []
    width = min(0.45, 0.05 * len(names))
    key = {"median lost": theme.harm, "median gained": theme.gain}
    for (series, colour), wanted in zip(key.items(), (spread[:, 2] > 0, spread[:, 2] <= 0), strict=True):
        box = dict(zip(("lowerfence", "q1", "median", "q3", "upperfence"), spread[wanted].T, strict=True))
        style = {
            "line": {"color": colour, "width": 1.2},
            "fillcolor": translucent(colour, 0.2),
            "width": width,
        }
        traces.append(box | style | {"type": "box", "name": series, "x": np.flatnonzero(wanted), "hoverinfo": "skip"})
    texts = (
        f"{name}\nMedian {number(median)} bits\nQuartiles {number(low)} to {number(high)}"
        for name, (_, low, median, high, _) in zip(names, spread, strict=True)
    )
    # Unseen columns take the pointer, so that a flat box is as easy to click as a tall one.
    places = np.arange(len(names))
    columns = {"type": "bar", "name": "layers", "x": places, "y": np.ones(len(names)), "customdata": places}
    traces.append(
        columns | {"yaxis": "y2", "meta": {"csv": False}, "width": 1, "marker": {"opacity": 0}} | hover(*texts)
    )
    lit = sorted({names.index(name) for name, _ in lit_filters(scene) if name in changes})
    traces += [lit_marks(scene, lit, [0.97] * len(lit), yaxis="y2")] if lit else []
    band = {"type": "rect", "x0": names.index(layer) - 0.5, "x1": names.index(layer) + 0.5, "y0": 0, "y1": 1}
    return graph(
        "layers",
        theme,
        traces,
        (scene.selection.run, scene.task),
        key=key,
        xaxis=axis(theme, heading="Layer", range=[-0.5, len(names) - 0.5], showgrid=False, autotickangles=[0, -25])
        | named_ticks(names, 26, 24),
        yaxis=axis(theme, "Lost (bits)", zeroline=True, fixedrange=True),
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        shapes=[band | {"yref": "paper", "layer": "below", "line": {"width": 0}, "fillcolor": theme.tint}],
    )


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A box is a layer; a cell is a filter and a stage."""
    result, mark = scene.result(INFORMATION), marks[0]
    if mark.cell is None:
        return {"layer": result["layers"][mark.custom]}
    layer, window = _layer(scene, _throughout(scene)), StageWindow(scene)
    filters = np.flatnonzero(result["filter_layer"] == result["layers"].index(layer))
    channel, _, _ = cells_in_sight(scene, filters)
    changes = FilterColumns(scene, len(filters)).choose(layer, channel[mark.cell])
    return changes | window.choose(window.stages[mark.cell[0]])


VIEW = View(
    key="information",
    letter="F",
    title="Information drift",
    hint="What filters have lost about the task's labels. A box spans a layer's stages in sight; red is a median loss.",
    usage="Click one.",
    draw=draw,
    size=(9, 580),
    needs=(INFORMATION,),
    watches=lambda scene: [scene.job(SALIENCY)] if scene.selection.cluster else [],
    follows=("stage", "window", "cluster", "layer", "span", "filter"),
    about="task",
    instead=no_later_stage,
    pick=pick,
)
