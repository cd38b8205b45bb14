"""Model drift side by side, with the same contours and the same scale of distance (the paper's Figure 6)."""

from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_core.results.drift import MODEL_DRIFT
from kdrift_dashboard.charts.landscape import checkpoints, landscape, plane_axes
from kdrift_dashboard.compare.columns import awaited, hidden_seeds, last_in_all, mismatch, side_by_side, small_print
from kdrift_dashboard.compare.compared_runs import ComparedRun, ComparedRuns, SeedGroup
from kdrift_dashboard.compare.comparison_view import ComparisonView
from kdrift_dashboard.compare.curves import Curves, choices
from kdrift_dashboard.figures import axis, graph, titled
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import job_notice, no_later_stage, notice, weights_kept
from kdrift_dashboard.widgets import caption
from kdrift_dashboard.wording import percent

TEST = 1


def draw(lineup: ComparedRuns) -> list[Component | None]:
    """The planes of the seeds on show, above the loss and the distance of all seeds."""
    if (last := last_in_all(lineup)) is not None:
        return [last]
    drifts = [drift for group in lineup.groups if (drift := group.shown.scene.optional(MODEL_DRIFT))]

    def column(group: SeedGroup) -> list[Component | None]:
        scene = group.shown.scene
        if (state := mismatch(lineup, group.shown)) is not None or (state := no_later_stage(scene)) is not None:
            return [state]
        if (drift := scene.optional(MODEL_DRIFT)) is None:
            return [job_notice(scene, "model_drift")]
        if weights_kept(scene):
            return [notice("good", "No drift", f"No weight that {scene.selection.task} uses has moved.")]
        peers = [other for other in drifts if other["dimensions"] == drift["dimensions"]]
        rough = html.Span(f"Interpolation error {percent(drift['error'])}, above the tolerance", className="harm")
        return [
            _plane(group.shown, drift, peers),
            caption(rough if drift["dimensions"] and not drift["converged"] else None),
        ]

    parts: list[Component | None] = [side_by_side(lineup, column, "planes")]
    if any(entry.scene.optional(MODEL_DRIFT) for entry in lineup.runs):
        loss, distance = (Curves(lineup, "model_drift", values) for values in (_loss, _distance))
        loss_axis, distance_axis = (axis(lineup.theme, t, rangemode="tozero") for t in ("Cross-entropy", "L2 norm"))
        figures = [
            titled("True test loss", loss.figure("compare-loss", "stage", loss_axis, ".3f")),
            titled("Distance from the task's own stage", distance.figure("compare-far", "stage", distance_axis, ".3f")),
        ]
        note = "Each run has its own plane; distances compare only between networks of one shape"
        parts += [html.Div(figures, className="columns curves low"), small_print(lineup, note)]
    return [*parts, *awaited(lineup, "model_drift", hidden_seeds(lineup))]


def _loss(scene: Scene) -> dict[str, float]:
    losses = scene.result(MODEL_DRIFT)["true_loss"][TEST]
    return dict(zip(scene.stages_on_offer, losses[scene.stages[0] :], strict=True))


def _distance(scene: Scene) -> dict[str, float]:
    return dict(zip(scene.stages_on_offer, scene.result(MODEL_DRIFT)["distance"][scene.stages[0] :], strict=True))


def _plane(entry: ComparedRun, drift: Result, peers: list[Result]) -> Component:
    scene, (across, up) = entry.scene, plane_axes(entry.scene, drift)
    *chosen, path = checkpoints(scene, drift, TEST)
    path["customdata"] = choices("stage", [scene.stage_names[stage] for stage in path["customdata"]])
    path["line"], path["marker"]["color"] = {"color": entry.colour, "width": 2}, entry.colour
    if drift["dimensions"]:
        across |= _span(drift, peers, "x")
    if drift["dimensions"] == 2:
        up |= _span(drift, peers, "y")
    else:
        losses = np.concatenate([np.r_[peer["true_loss"][TEST], peer["loss"][TEST].ravel()] for peer in peers])
        up["range"] = [0, 1.08 * losses[np.isfinite(losses)].max(initial=1e-3)]
    traces = [*landscape(scene, drift, TEST, peers), *chosen, path]
    revision = (entry.id, scene.task, across.get("range"), up["range"])
    tools = ("zoom2d", "pan2d", "resetScale2d")
    return graph(f"compare-model-{entry.id}", scene.theme, traces, revision, tools, xaxis=across, yaxis=up)


def _span(drift: Result, peers: list[Result], direction: str) -> dict[str, Any]:
    """As long as the longest of the peers, around the run's own middle."""
    middle, half = np.mean(drift[direction][[0, -1]]), max(np.ptp(peer[direction]) for peer in peers) / 2
    return {"range": [float(middle - half), float(middle + half)]}


PLANES = ComparisonView(
    "model",
    "Model drift",
    "The test loss around each path, on one scale. The star is the task's own stage; crossing contours is forgetting.",
    draw,
    ("model_drift",),
    follows=("stage", "seeds"),
    about="task",
)
