"""Information drift by layer, and one layer's filters side by side (the paper's Figures 7 and 8)."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.comparison import merged
from kdrift_core.results.drift import INFORMATION
from kdrift_core.results.filters import layer_sizes
from kdrift_dashboard.charts.filter_columns import FilterColumns
from kdrift_dashboard.charts.information_map import colour_key, colour_limit, heat_map
from kdrift_dashboard.charts.stage_window import StageWindow
from kdrift_dashboard.compare.columns import awaited, hidden_seeds, last_in_all, mismatch, side_by_side, small_print
from kdrift_dashboard.compare.compared_runs import ComparedRuns, SeedGroup
from kdrift_dashboard.compare.comparison_view import ComparisonView
from kdrift_dashboard.compare.curves import Curves
from kdrift_dashboard.figures import axis, titled
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import job_notice, no_later_stage, notice
from kdrift_dashboard.widgets import menu


def _by_layer(scene: Scene) -> dict[str, float]:
    """The mean over each layer's filters at the chosen stage."""
    if scene.stage is None:
        return {}
    result = scene.result(INFORMATION)
    delta = result["delta"][scene.stage]
    known = np.isfinite(delta)
    blocks = (delta[known & (result["filter_layer"] == index)] for index in range(len(result["layers"])))
    return {name: block.mean() if block.size else np.nan for name, block in zip(result["layers"], blocks, strict=True)}


def _worst_layer(curves: Curves, layers: list[str]) -> str:
    """Among the layers that the most runs have, the one that changed the most."""
    losses: dict[str, list[float]] = defaultdict(list)
    for _, seeds in curves.measured():
        for name, values in seeds.items():
            losses[name] += filter(np.isfinite, values)
    return max(layers, key=lambda name: (len(losses[name]), abs(fmean(losses[name] or [0]))))


def _filters(scene: Scene, layer: str) -> np.ndarray:
    result = scene.result(INFORMATION)
    return np.flatnonzero(np.array(result["layers"])[result["filter_layer"]] == layer)


def draw(lineup: ComparedRuns) -> list[Component | None]:
    """A line through the layers for each experiment, above heat maps that share their colours."""
    if (last := last_in_all(lineup)) is not None:
        return [last]
    results = [result for entry in lineup.runs if (result := entry.scene.optional(INFORMATION))]
    if not results:
        return awaited(lineup, "information", lineup.runs)
    layers, curves = merged(result["layers"] for result in results), Curves(lineup, "information", _by_layer)
    layer = lineup.selection.layer if lineup.selection.layer in layers else _worst_layer(curves, layers)
    drawn = [
        scene
        for scene in (group.shown.scene for group in lineup.groups)
        if scene.optional(INFORMATION) and len(scene.stages) > 1 and len(_filters(scene, layer))
    ]
    changes = [scene.result(INFORMATION)["delta"][scene.stages[1] :, _filters(scene, layer)] for scene in drawn]
    finite = np.concatenate([block[np.isfinite(block)] for block in changes] or [[]])
    limit = colour_limit(finite if finite.size else np.zeros(1))

    def column(group: SeedGroup) -> list[Component | None]:
        scene = group.shown.scene
        if scene in drawn:
            return [heat_map(scene, layer, _filters(scene, layer), limit, f"compare-filters-{group.shown.id}")]
        if (state := mismatch(lineup, group.shown)) is not None or (state := no_later_stage(scene)) is not None:
            return [state]
        if scene.optional(INFORMATION):
            return [notice("inapplicable", f"No layer {layer}", "Its network is another. Choose one of its layers.")]
        return [job_notice(scene, "information")]

    up = axis(lineup.theme, "Information lost (bits)", zeroline=True)
    across = {"title": None, "autotickangles": [0, -25]}
    figure = replace(curves, chosen=layer).figure("compare-layers", "layer", up, ".3f", **across)
    widest = max(drawn, key=lambda scene: len(_filters(scene, layer)), default=None)
    controls = [FilterColumns(widest, len(_filters(widest, layer))).controls()] if widest else []
    controls += [StageWindow(max(drawn, key=lambda scene: len(scene.stages))).controls()] if drawn else []
    alike = all(layer_sizes(result) == layer_sizes(results[0]) for result in results)
    return [
        html.Div(
            titled(f"Mean over each layer's filters at {lineup.selection.stage}", figure), className="columns curves"
        ),
        small_print(lineup, None if alike else "The networks differ: layers are matched by name alone"),
        html.Div([menu("layer", layers, layer), *controls], className="tools"),
        side_by_side(lineup, column, "maps"),
        colour_key(widest, widest.result(INFORMATION), _filters(widest, layer)) if widest else None,
        *awaited(lineup, "information", hidden_seeds(lineup)),
    ]


LAYERS = ComparisonView(
    "information",
    "Information drift",
    "What filters have lost about the task's labels. Click a layer to see its filters by stage.",
    draw,
    ("information",),
    follows=("stage", "window", "layer", "span", "seeds"),
    about="task",
)
