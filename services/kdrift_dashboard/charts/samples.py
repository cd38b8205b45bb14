"""What the selection means for a task's samples: those on show, the one followed, and a cluster's filters."""

from collections.abc import Sequence

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_core.results.predictions import LABEL_DRIFT
from kdrift_core.results.saliency import SALIENCY
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.widgets import filter_tag, swatch

Filter = tuple[str, int]
"""A layer and a channel."""
UNSEEN = {"opacity": 0, "size": 14, "maxdisplayed": 1}
"""The marker of points that only take the pointer. Plotly finds them all, but draws just one."""


def on_show(scene: Scene) -> np.ndarray:
    """The selected samples, or else the forgotten ones; of the selected classes only."""
    drift = scene.result(LABEL_DRIFT)
    chosen = scene.chosen(np.arange(len(drift["label"])), drift["label"])
    return np.flatnonzero(chosen if scene.selection.samples else chosen & drift["forgotten"][scene.stage])


def of_chosen_classes(scene: Scene, among: np.ndarray) -> np.ndarray:
    """The mask `among` narrowed to the selected classes, unless that leaves nothing to draw."""
    narrowed = among & np.isin(scene.result(LABEL_DRIFT)["label"], scene.selection.classes)
    return narrowed if narrowed.any() else among


def followed(scene: Scene) -> int | None:
    """The sample that is followed, if the task has it."""
    sample = scene.selection.sample
    return sample if sample is not None and sample < len(scene.result(LABEL_DRIFT)["label"]) else None


def has_diverged(scene: Scene) -> bool:
    """Whether the task's own stage or the chosen one predicts nothing, so that nothing counts as forgotten."""
    return bool((scene.result(LABEL_DRIFT)["predicted"][[scene.stages[0], scene.stage]] < 0).all(axis=1).any())


def predicted_name(scene: Scene, label: int) -> str:
    """A class's name, where -1 is what a diverged stage predicts."""
    return scene.class_names[label] if label >= 0 else "no prediction"


def mistake(scene: Scene, sample: int) -> tuple[Component, str]:
    """A sample's number, its true class and what the chosen stage takes it for: as a caption, and as one line."""
    drift, lines, names = scene.result(LABEL_DRIFT), [], []
    for lead, label in ((None, drift["label"][sample]), ("→ ", drift["predicted"][scene.stage, sample])):
        names.append(predicted_name(scene, label))
        lines.append(
            html.Div([lead, swatch(scene.class_colour(label) if label >= 0 else scene.theme.missing), names[-1]])
        )
    return html.Figcaption([html.Div(f"#{sample}", className="muted"), *lines]), " → ".join(names)


def cluster_name(cluster: int) -> str:
    """Of the cluster with this index."""
    return f"C{cluster + 1}"


def top_filters(saliency: Result, cluster: int) -> dict[int, Filter]:
    """A cluster's filters by their place on the filter axis, the most upset first."""
    layer, channel = saliency["filter_layer"], saliency["filter_channel"]
    return {i: (saliency["layers"][layer[i]], int(channel[i])) for i in saliency["cluster_filters"][cluster] if i >= 0}


def _chosen_cluster(scene: Scene) -> tuple[Result, int] | None:
    number = scene.selection.cluster
    saliency = scene.optional(SALIENCY) if number else None
    return (saliency, number - 1) if saliency and number and number <= len(saliency["cluster_filters"]) else None


def lit_filters(scene: Scene) -> list[Filter]:
    """The top filters of the chosen cluster."""
    chosen = _chosen_cluster(scene)
    return list(top_filters(*chosen).values()) if chosen else []


def lit_tags(scene: Scene) -> Component | None:
    """The same by name, as a key to their marks."""
    if (chosen := _chosen_cluster(scene)) is None:
        return None
    saliency, cluster = chosen
    key = html.Span([html.Span("▼ ", className="lit"), f"Top filters of {cluster_name(cluster)}"], className="muted")
    tags = [filter_tag(scene, saliency, index) for index in top_filters(saliency, cluster)]
    return html.Div([key, *tags], className="chips blamed")


def lit_marks(scene: Scene, x: Sequence[float], y: Sequence[float], **axes: str) -> dict[str, object]:
    """The trace that points at lit filters."""
    marker = {"symbol": "triangle-down", "size": 11, "color": scene.theme.accent}
    marker["line"] = {"color": scene.theme.panel, "width": 1}
    trace = {"name": "top filters", "x": x, "y": y, "mode": "markers", "marker": marker}
    return trace | {"hoverinfo": "skip", "cliponaxis": False} | axes
