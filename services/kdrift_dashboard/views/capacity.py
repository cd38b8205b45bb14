"""How much of each layer the tasks so far have taken."""

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.subnetworks import SUBNETWORKS
from kdrift_dashboard.charts.subnetworks import entries, has_masks
from kdrift_dashboard.figures import (
    MANY,
    Trace,
    axis,
    colour_bar,
    graph,
    hover,
    level,
    named_cells,
    named_ticks,
    plain,
    stage_band,
)
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import scale
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption
from kdrift_dashboard.wording import count, percent, shorten

MAX_NAMED = 8


def draw(scene: Scene) -> list[Component | None]:
    """A line or a row for each layer. Where layers grow, the share is of their final size, or it would be all."""
    result = scene.result(SUBNETWORKS)
    largest = np.nanmax(result["size"], axis=0)
    grows = (result["size"] < largest).any()
    figure = _lines(scene, largest) if len(largest) <= MANY else _heat_map(scene, largest)
    return [figure, caption("The network grows: shares are of each layer's largest size.") if grows else None]


def _heat_map(scene: Scene, largest: np.ndarray) -> Component:
    result, theme = scene.result(SUBNETWORKS), scene.theme
    cells = {
        "type": "heatmap",
        "z": (100 * (result["size"] - result["free"]) / largest).T.round(1),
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


def _lines(scene: Scene, largest: np.ndarray) -> Component:
    theme = scene.theme
    return graph(
        "capacity",
        theme,
        [_line(scene, layer, size) for layer, size in enumerate(largest)],
        scene.selection.run,
        xaxis=axis(theme, heading="Stage", range=[-0.4, len(scene.stage_names) - 0.6], showgrid=False, fixedrange=True)
        | named_ticks(scene.stage_names, 8, 8),
        yaxis=axis(theme, "In use (%)", range=[0, 104], fixedrange=True),
        shapes=stage_band(theme, scene.stage),
        showlegend=len(largest) <= MAX_NAMED,
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    )


def _line(scene: Scene, layer: int, largest: float) -> Trace:
    result, theme = scene.result(SUBNETWORKS), scene.theme
    name, stages = result["layers"][layer], np.flatnonzero(np.isfinite(result["size"][:, layer]))
    sizes = result["size"][stages, layer]
    taken = sizes - result["free"][stages, layer]
    texts = (
        f"{name} at {scene.stage_names[stage]}\n{amount:,.0f} of {count(int(size), entries(result, layer))}, "
        f"{percent(amount / size)}"
        for stage, amount, size in zip(stages, taken, sizes, strict=True)
    )
    return {
        "name": plain(shorten(name, 14)),
        "x": stages,
        "y": 100 * taken / largest,
        "customdata": stages,
        "mode": "lines+markers",
        "line": {"color": theme.classes[layer % len(theme.classes)], "width": 1.5},
        "marker": {"size": 6 if len(stages) <= MANY else 3},
    } | hover(*texts)


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A point is a stage, unless the task was not yet learned there."""
    return scene.choice_of_stage(marks[0].cell[1] if marks[0].cell else marks[0].custom)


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
