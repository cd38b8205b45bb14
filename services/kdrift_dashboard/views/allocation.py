"""What the chosen task took of each layer when it was learned: new, reused, and what it left to others."""

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.subnetworks import SUBNETWORKS
from kdrift_dashboard.charts.subnetworks import entries, has_masks
from kdrift_dashboard.figures import Trace, axis, graph, hover, named_ticks
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import caption, swatches
from kdrift_dashboard.wording import count, percent


def draw(scene: Scene) -> list[Component | None]:
    """A bar for each layer, at the task's own stage."""
    result, theme, own = scene.result(SUBNETWORKS), scene.theme, scene.stages[0]
    layers = np.flatnonzero(np.isfinite(result["size"][own]))
    if not len(layers):
        return [notice("inapplicable", f"No masks were recorded at {scene.stages_on_offer[0]}")]
    parts = {
        "reused": ("Reused", theme.stages[1]),
        "new": ("New", theme.accent),
        "reserved": ("Other tasks'", theme.missing),
        "free": ("Free", theme.line),
    }
    key = dict(parts.values())
    figure = graph(
        "allocation",
        theme,
        [_bars(scene, layers, part, *style) for part, style in parts.items()],
        (scene.selection.run, scene.task),
        key=key,
        barmode="stack",
        xaxis=axis(theme, "Share of the layer (%)", range=[0, 100], showgrid=False, fixedrange=True),
        yaxis=axis(theme, heading="Layer", range=[len(layers) - 0.5, -0.5], showgrid=False, fixedrange=True)
        | named_ticks([result["layers"][layer] for layer in layers], 12, 20),
    )
    return [figure, caption(*swatches(key), _since(scene))]


def _bars(scene: Scene, layers: np.ndarray, part: str, title: str, colour: str) -> Trace:
    result, own = scene.result(SUBNETWORKS), scene.stages[0]
    amounts, sizes = result[part][own, layers], result["size"][own, layers]
    texts = (
        f"{result['layers'][layer]}\n{title}: {amount:,.0f} of {count(int(size), entries(result, layer))}, "
        f"{percent(amount / size)}"
        for layer, amount, size in zip(layers, amounts, sizes, strict=True)
    )
    bars = {"type": "bar", "name": part, "orientation": "h", "x": 100 * amounts / sizes, "y": np.arange(len(layers))}
    return bars | {"marker": {"color": colour}, "width": min(0.75, 0.25 * len(layers))} | hover(*texts)


def _since(scene: Scene) -> str | None:
    """A method may change a task's masks after its own stage."""
    result = scene.result(SUBNETWORKS)
    used = np.nan_to_num(result["used"][:, scene.task])
    change = used[scene.stage or scene.stages[0]] - used[scene.stages[0]]
    if not change.any():
        return None
    kinds = " and ".join(sorted({f"{entries(result, layer)}s" for layer in np.flatnonzero(change).tolist()}))
    return f"By {scene.selection.stage}: {change.sum():+,.0f} {kinds}"


VIEW = View(
    key="allocation",
    letter="",
    title="Subnetwork",
    hint="What the task took of each layer when it was learned.",
    draw=draw,
    size=(4, 300),
    needs=(SUBNETWORKS,),
    follows=("stage",),
    about="task",
    applies=has_masks,
)
