"""(E) The forgotten samples as a scatter plot of their embedded saliency profiles, beside a list of their clusters."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results.filters import filter_at
from kdrift_core.results.saliency import SALIENCY, Saliency
from kdrift_dashboard.charts.clusters import cluster_name, top_filters
from kdrift_dashboard.charts.layout import ZOOM_TOOLS, Layout
from kdrift_dashboard.figures import FADED, Trace, csv_column, graph, hover, plain
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import no_forgotten_samples
from kdrift_dashboard.theme import scale, translucent
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, class_chips, class_key, filter_tag, toggle
from kdrift_dashboard.wording import count, number

NAMED_FILTERS = 3
"""The list names this many top filters of each cluster, and all top filters of the chosen cluster."""
MAX_FULL_TOOLTIPS = 1500
"""With more dots, tooltips are shorter and positions are rounded, to keep the figure small."""
DOT_OPACITY = 0.9


def draw(scene: Scene) -> list[Component | None]:
    """The scatter plot beside the list of clusters."""
    saliency = scene.result(SALIENCY)
    theme = scene.theme
    clusters = range(len(saliency["cluster_filters"]))
    cluster_labels = [_cluster_label(scene, saliency, cluster) for cluster in clusters]
    figure = graph(
        "embedding",
        theme,
        [_dots(scene, saliency)],
        (scene.selection.run, scene.task, scene.stage),
        ("lasso2d", *ZOOM_TOOLS),
        key=class_key(scene),
        xaxis={"visible": False},
        yaxis={"visible": False},
        dragmode="lasso",
        newselection={"line": {"color": theme.accent}},
        annotations=[*cluster_labels, *_arrow_to_followed_sample(scene, saliency)],
    )
    listing = html.Div([_cluster_entry(scene, saliency, cluster) for cluster in clusters], className="scroll clusters")
    samples = count(len(saliency["sample"]), "sample")
    method = f"{saliency['embedding_method'].upper()} of the saliency profiles of {samples}"
    return [class_chips(scene), html.Div([figure, listing], className="columns"), caption(method)]


def _dots(scene: Scene, saliency: Saliency) -> Trace:
    """A dot for each sample, whose `customdata` is the sample's number. assets/dots.js paints them on a canvas."""
    names = scene.class_names
    true_labels, true_index = np.unique(saliency["label"], return_inverse=True)
    predicted_labels, predicted_index = np.unique(saliency["predicted"], return_inverse=True)
    cluster_names = [cluster_name(cluster) for cluster in range(len(saliency["cluster_filters"]))]
    csv_columns = {
        "Cluster": csv_column(cluster_names, saliency["cluster"]),
        "True class": csv_column([names[label] for label in true_labels], true_index),
        "Predicted as": csv_column([names[label] for label in predicted_labels], predicted_index),
    }
    x, y = saliency["embedding"].astype(float).T
    dots = {
        "name": "samples",
        "meta": {"canvas": True, "customdata": "Sample", "columns": csv_columns},
        "x": x,
        "y": y,
        "customdata": saliency["sample"],
        "mode": "markers",
        "marker": _marker(scene, saliency, true_labels, true_index),
    }
    if len(saliency["sample"]) <= MAX_FULL_TOOLTIPS:
        facts = zip(saliency["sample"], saliency["cluster"], saliency["label"], saliency["predicted"], strict=True)
        tooltips = (
            f"Sample {sample}, cluster {cluster_name(cluster)}\n{names[true]} → {names[predicted]}"
            for sample, cluster, true, predicted in facts
        )
        return dots | hover(*tooltips)
    predicted_names = np.array([plain(names[label]) for label in predicted_labels], object)
    return dots | {
        "x": x.round(2),
        "y": y.round(2),
        "hovertext": predicted_names[predicted_index].tolist(),
        "hovertemplate": "Sample %{customdata}<br>Predicted as %{hovertext}<extra></extra>",
    }


def _marker(scene: Scene, saliency: Saliency, labels: np.ndarray, label_index: np.ndarray) -> Trace:
    """Colour each dot by its true class, `labels[label_index]`, and fade it unless it is selected."""
    # No dot uses the last colour. It is there because a colour scale needs two ends, even if there is one class.
    colours = (*map(scene.class_colour, labels), scene.theme.missing)
    is_selected = scene.chosen(saliency["sample"], saliency["label"])
    return {
        "color": label_index,
        "colorscale": scale(colours),
        "cmin": 0,
        "cmax": len(labels),
        "opacity": DOT_OPACITY if is_selected.all() else np.where(is_selected, DOT_OPACITY, FADED),
        "size": float(np.clip(110 / np.sqrt(len(label_index)), 3, 9)),
    }


def _arrow_to_followed_sample(scene: Scene, saliency: Saliency) -> list[Layout]:
    """The arrow is an annotation, because the canvas with the dots would cover a trace."""
    arrow = {"text": f"#{scene.selection.sample}", "ax": 26, "ay": 24, "standoff": 3, "arrowhead": 2}
    style = _label_style(scene) | {"arrowcolor": scene.theme.text, "arrowwidth": 1.5}
    positions = saliency["embedding"][saliency["sample"] == scene.selection.sample]
    return [arrow | style | {"x": x, "y": y} for x, y in positions]


def _label_style(scene: Scene) -> Layout:
    theme = scene.theme
    box = {"bgcolor": translucent(theme.panel, 0.85), "bordercolor": theme.line, "borderpad": 2}
    return box | {"font": {"color": theme.text}}


def _cluster_label(scene: Scene, saliency: Saliency, cluster: int) -> Layout:
    x, y = np.median(saliency["embedding"][saliency["cluster"] == cluster], axis=0)
    label = {"x": x, "y": y, "yshift": 14, "text": f"<b>{cluster_name(cluster)}</b>", "showarrow": False}
    return label | _label_style(scene)


def _cluster_entry(scene: Scene, saliency: Saliency, cluster: int) -> Component:
    """A button that names the cluster's commonest mistake and selects its samples, above its top filters."""
    members = np.sort(saliency["sample"][saliency["cluster"] == cluster]).tolist()
    is_chosen = tuple(members) == scene.selection.samples
    filters = top_filters(saliency, cluster)
    mistake = " → ".join(scene.class_names[label] for label in saliency["cluster_mistake"][cluster])
    share = number(saliency["cluster_mistake_share"][cluster], ".0%")
    text = [
        html.Span(cluster_name(cluster), className="badge"),
        html.Strong(mistake),
        html.Span(f"{share} of {len(members):,}", className="muted"),
    ]
    # The button also selects the layer of the cluster's top filter, so that the heat map has a filter to highlight.
    layer = scene.selection.layer
    if filters:
        layer, _ = filter_at(saliency, filters[0])
    changes = {"samples": []} if is_chosen else {"samples": members, "cluster": cluster + 1, "layer": layer}
    title = f"{share} of its {count(len(members), 'sample')} are {mistake}"
    button = toggle(text, changes, "cluster-name", is_chosen, title=title)
    named_filters = filters if is_chosen else filters[:NAMED_FILTERS]
    tags = [filter_tag(scene, saliency, index) for index in named_filters]
    return html.Div([button, html.Div(tags, className="chips")], className="cluster")


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A click on one dot follows that sample. A lasso selects the samples in it, so an empty lasso clears them."""
    return {"sample": marks[0].custom} if len(marks) == 1 else {"samples": [mark.custom for mark in marks]}


VIEW = View(
    key="embedding",
    letter="E",
    title="Forgotten samples",
    hint="Nearby samples share salient filters. Draw a lasso, or click a dot or a cluster.",
    draw=draw,
    size=(6, 420),
    needs=(SALIENCY,),
    follows=("classes", "samples", "sample", "layer", "filter"),
    about="stage",
    instead=no_forgotten_samples,
    pick=pick,
)
