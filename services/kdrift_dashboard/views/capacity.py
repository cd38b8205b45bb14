"""How much of each layer the tasks so far use, stage by stage."""

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.subnetworks import SUBNETWORKS
from kdrift_dashboard.charts.layout import LEGEND_ABOVE, stage_axis
from kdrift_dashboard.charts.subnetworks import has_masks, masked_noun
from kdrift_dashboard.figures import MANY, Trace, axis, colour_bar, graph, hover, level, named_cells, plain, stage_band
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import scale
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption
from kdrift_dashboard.wording import count, percent, shorten

MAX_LEGEND_ENTRIES = 8


def draw(scene: Scene) -> list[Component | None]:
    """A line for each layer, or a heat map if layers are many.

    Shares are of a layer's largest size. A layer that grows on demand would otherwise always be 100% in use.
    """
    sizes = scene.result(SUBNETWORKS)["size"]
    largest_sizes = np.nanmax(sizes, axis=0)
    grows = (sizes < largest_sizes).any()
    figure = _lines(scene, largest_sizes) if len(largest_sizes) <= MANY else _heat_map(scene, largest_sizes)
    return [figure, caption("The network grows: shares are of each layer's largest size.") if grows else None]


def _heat_map(scene: Scene, largest_sizes: np.ndarray) -> Component:
    result = scene.result(SUBNETWORKS)
    theme = scene.theme
    cells = {
        "type": "heatmap",
        "z": (100 * (result["size"] - result["free"]) / largest_sizes).T.round(1),
        "zmin": 0,
        "zmax": 100,
        "colorscale": scale(theme.loss),
        "colorbar": colour_bar("In use (%)", nticks=3),
        "hovertemplate": "%{y} at %{x}<br>%{z}% in use<extra></extra>",
        "hoverongaps": False,
    }
    return graph(
        "capacity",
        theme,
        [cells],
        scene.selection.run,
        xaxis=named_cells(theme, scene.stage_names, length=8) | {"fixedrange": True, "heading": "Stage"},
        yaxis=named_cells(theme, result["layers"], length=20)
        | {"fixedrange": True, "autorange": "reversed", "heading": "Layer"},
        shapes=[] if scene.stage is None else [level(scene.stage, theme.accent, "y") | {"layer": "above"}],
    )


def _lines(scene: Scene, largest_sizes: np.ndarray) -> Component:
    theme = scene.theme
    return graph(
        "capacity",
        theme,
        [_line(scene, layer, size) for layer, size in enumerate(largest_sizes)],
        scene.selection.run,
        xaxis=stage_axis(theme, scene.stage_names, max_ticks=8, name_length=8),
        yaxis=axis(theme, "In use (%)", range=[0, 104], fixedrange=True),
        shapes=stage_band(theme, scene.stage),
        showlegend=len(largest_sizes) <= MAX_LEGEND_ENTRIES,
        legend=LEGEND_ABOVE,
    )


def _line(scene: Scene, layer: int, largest_size: float) -> Trace:
    result = scene.result(SUBNETWORKS)
    colours = scene.theme.classes
    name = result["layers"][layer]
    stages = np.flatnonzero(np.isfinite(result["size"][:, layer]))
    sizes = result["size"][stages, layer]
    in_use = sizes - result["free"][stages, layer]
    tooltips = (
        f"{name} at {scene.stage_names[stage]}\n{amount:,.0f} of {count(int(size), masked_noun(result, layer))}, "
        f"{percent(amount / size)}"
        for stage, amount, size in zip(stages, in_use, sizes, strict=True)
    )
    return {
        "name": plain(shorten(name, 14)),
        "x": stages,
        "y": 100 * in_use / largest_size,
        "customdata": stages,
        "mode": "lines+markers",
        "line": {"color": colours[layer % len(colours)], "width": 1.5},
        "marker": {"size": 6 if len(stages) <= MANY else 3},
    } | hover(*tooltips)


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A click on a point or a cell selects its stage, unless the chosen task was not yet learned there."""
    mark = marks[0]
    if mark.cell is None:
        return scene.choice_of_stage(mark.custom)
    _, stage = mark.cell
    return scene.choice_of_stage(stage)


VIEW = View(
    key="capacity",
    letter="",
    title="Capacity",
    hint="The share of each layer that some task uses.",
    usage="Click a stage.",
    draw=draw,
    size=(4, 300),
    needs=(SUBNETWORKS,),
    follows=("stage",),
    pick=pick,
    applies=has_masks,
)
