"""How each layer was divided when the chosen task was learned: reused by it, new to it, other tasks', or free."""

from typing import Literal

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.subnetworks import SUBNETWORKS
from kdrift_dashboard.charts.layout import top_down_range
from kdrift_dashboard.charts.subnetworks import has_masks, masked_noun
from kdrift_dashboard.figures import Trace, axis, graph, hover, named_ticks
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import caption, swatches
from kdrift_dashboard.wording import count, percent

LayerPart = Literal["reused", "new", "reserved", "free"]


def draw(scene: Scene) -> list[Component | None]:
    """A stacked bar for each layer, at the task's own stage."""
    result = scene.result(SUBNETWORKS)
    theme = scene.theme
    own_stage = scene.stages[0]
    layers = np.flatnonzero(np.isfinite(result["size"][own_stage]))
    if not len(layers):
        return [notice("inapplicable", f"No masks were recorded at {scene.stage_names[own_stage]}")]
    styles: dict[LayerPart, tuple[str, str]] = {
        "reused": ("Reused", theme.stages[1]),
        "new": ("New", theme.accent),
        "reserved": ("Other tasks'", theme.missing),
        "free": ("Free", theme.line),
    }
    colours = dict(styles.values())
    ticks = named_ticks([result["layers"][layer] for layer in layers], 12, 20)
    figure = graph(
        "allocation",
        theme,
        [_bars(scene, layers, part, title, colour) for part, (title, colour) in styles.items()],
        (scene.selection.run, scene.task),
        key=colours,
        barmode="stack",
        xaxis=axis(theme, "Share of the layer (%)", range=[0, 100], showgrid=False, fixedrange=True),
        yaxis=axis(theme, heading="Layer", range=top_down_range(len(layers)), showgrid=False, fixedrange=True) | ticks,
    )
    return [figure, caption(*swatches(colours), _later_change(scene))]


def _bars(scene: Scene, layers: np.ndarray, part: LayerPart, title: str, colour: str) -> Trace:
    """One part of every layer's bar."""
    result = scene.result(SUBNETWORKS)
    own_stage = scene.stages[0]
    amounts = result[part][own_stage, layers]
    sizes = result["size"][own_stage, layers]
    tooltips = (
        f"{result['layers'][layer]}\n{title}: {amount:,.0f} of {count(int(size), masked_noun(result, layer))}, "
        f"{percent(amount / size)}"
        for layer, amount, size in zip(layers, amounts, sizes, strict=True)
    )
    return {
        "type": "bar",
        "name": part,
        "orientation": "h",
        "x": 100 * amounts / sizes,
        "y": np.arange(len(layers)),
        "marker": {"color": colour},
        "width": min(0.75, 0.25 * len(layers)),
    } | hover(*tooltips)


def _later_change(scene: Scene) -> str | None:
    """How much the task's masks grew or shrank between its own stage and the chosen one. Some methods change them."""
    result = scene.result(SUBNETWORKS)
    own_stage = scene.stages[0]
    used = np.nan_to_num(result["used"][:, scene.task])
    change = used[scene.stage or own_stage] - used[own_stage]
    if not change.any():
        return None
    nouns = {f"{masked_noun(result, layer)}s" for layer in np.flatnonzero(change).tolist()}
    return f"Change by {scene.selection.stage}: {change.sum():+,.0f} {' and '.join(sorted(nouns))}"


VIEW = View(
    key="allocation",
    letter="",
    title="Subnetwork",
    hint="The share of each layer used when the task was learned.",
    draw=draw,
    size=(4, 300),
    needs=(SUBNETWORKS,),
    follows=("stage",),
    about="task",
    applies=has_masks,
)
