"""(E) The forgotten samples, placed by the filters that misfire on them, and their clusters."""

from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_core.results.saliency import SALIENCY
from kdrift_dashboard.charts.samples import cluster_name, top_filters
from kdrift_dashboard.figures import FADED, Trace, csv_column, graph, hover, plain
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import no_forgotten_samples
from kdrift_dashboard.theme import scale, translucent
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, class_chips, class_key, filter_tag, toggle
from kdrift_dashboard.wording import count, number

FILTERS_NAMED = 3
"""Of a cluster that is not chosen."""
MAX_TOOLTIPS = 1500
"""More dots get shorter ones."""


def draw(scene: Scene) -> list[Component | None]:
    """The scatter plot beside the list of clusters."""
    saliency, theme = scene.result(SALIENCY), scene.theme
    clusters = range(len(saliency["cluster_filters"]))
    figure = graph(
        "embedding",
        theme,
        [_dots(scene, saliency)],
        (scene.selection.run, scene.task, scene.stage),
        ("lasso2d", "zoom2d", "pan2d", "resetScale2d"),
        key=class_key(scene),
        xaxis={"visible": False},
        yaxis={"visible": False},
        dragmode="lasso",
        newselection={"line": {"color": theme.accent}},
        annotations=[*(_cluster_label(scene, saliency, cluster) for cluster in clusters), *_followed(scene, saliency)],
    )
    listing = html.Div([_cluster(scene, saliency, cluster) for cluster in clusters], className="scroll clusters")
    samples = count(len(saliency["sample"]), "sample")
    method = f"{saliency['embedding_method'].upper()} of the saliency profiles of {samples}"
    return [class_chips(scene), html.Div([figure, listing], className="columns"), caption(method)]


def _dots(scene: Scene, saliency: Result) -> Trace:
    sample, label, names = saliency["sample"], saliency["label"], scene.class_names
    labels, colour = np.unique(label, return_inverse=True)
    # A scale needs two ends, even for one class.
    colours = (*map(scene.class_colour, labels), scene.theme.missing)
    chosen = scene.chosen(sample, label)
    marker = {
        "color": colour,
        "colorscale": scale(colours),
        "cmin": 0,
        "cmax": len(labels),
        "opacity": 0.9 if chosen.all() else np.where(chosen, 0.9, FADED),
        "size": float(np.clip(110 / np.sqrt(len(sample)), 3, 9)),
    }
    x, y = saliency["embedding"].astype(float).T
    taken, which = np.unique(saliency["predicted"], return_inverse=True)
    columns = {
        "Cluster": csv_column(map(cluster_name, range(len(saliency["cluster_filters"]))), saliency["cluster"]),
        "True class": csv_column(map(names.__getitem__, labels), colour),
        "Predicted as": csv_column(map(names.__getitem__, taken), which),
    }
    meta = {"canvas": True, "customdata": "Sample", "columns": columns}
    dots = {
        "name": "samples",
        "meta": meta,
        "x": x,
        "y": y,
        "customdata": sample,
        "mode": "markers",
        "marker": marker,
    }
    if len(sample) <= MAX_TOOLTIPS:
        facts = zip(sample, saliency["cluster"], label, saliency["predicted"], strict=True)
        texts = (f"Sample {n}, cluster {cluster_name(c)}\n{names[true]} → {names[now]}" for n, c, true, now in facts)
        return dots | hover(*texts)
    return dots | {
        "x": x.round(2),
        "y": y.round(2),
        "hovertext": np.array([plain(names[now]) for now in taken], object)[which].tolist(),
        "hovertemplate": "Sample %{customdata}<br>Taken for %{hovertext}<extra></extra>",
    }


def _followed(scene: Scene, saliency: Result) -> list[dict[str, Any]]:
    """An arrow, which unlike a trace lies above the canvas."""
    arrow = {"text": f"#{scene.selection.sample}", "ax": 26, "ay": 24, "standoff": 3, "arrowhead": 2}
    style = _label_style(scene) | {"arrowcolor": scene.theme.text, "arrowwidth": 1.5}
    return [
        arrow | style | {"x": x, "y": y} for x, y in saliency["embedding"][saliency["sample"] == scene.selection.sample]
    ]


def _label_style(scene: Scene) -> dict[str, Any]:
    theme = scene.theme
    box = {"bgcolor": translucent(theme.panel, 0.85), "bordercolor": theme.line, "borderpad": 2}
    return box | {"font": {"color": theme.text}}


def _cluster_label(scene: Scene, saliency: Result, cluster: int) -> dict[str, Any]:
    x, y = np.median(saliency["embedding"][saliency["cluster"] == cluster], axis=0)
    label = {"x": x, "y": y, "yshift": 14, "text": f"<b>{cluster_name(cluster)}</b>", "showarrow": False}
    return label | _label_style(scene)


def _cluster(scene: Scene, saliency: Result, cluster: int) -> Component:
    members = np.sort(saliency["sample"][saliency["cluster"] == cluster]).tolist()
    chosen, filters = tuple(members) == scene.selection.samples, top_filters(saliency, cluster)
    mistake = " → ".join(scene.class_names[label] for label in saliency["cluster_mistake"][cluster])
    share = number(saliency["cluster_mistake_share"][cluster], ".0%")
    name = [
        html.Span(cluster_name(cluster), className="badge"),
        html.Strong(mistake),
        html.Span(f"{share} of {len(members):,}", className="muted"),
    ]
    # The heat map turns to the layer of the top filter, so that something lights up in it.
    layer = next((layer for layer, _ in filters.values()), scene.selection.layer)
    changes = {"samples": []} if chosen else {"samples": members, "cluster": cluster + 1, "layer": layer}
    title = f"{share} of its {count(len(members), 'sample')} are {mistake}"
    heading = toggle(name, changes, "cluster-name", chosen, title=title)
    tags = [filter_tag(scene, saliency, index) for index in list(filters)[: None if chosen else FILTERS_NAMED]]
    return html.Div([heading, html.Div(tags, className="chips")], className="cluster")


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """One dot is followed, and several are selected. An empty lasso releases them."""
    return {"sample": marks[0].custom} if len(marks) == 1 else {"samples": [mark.custom for mark in marks]}


VIEW = View(
    key="embedding",
    letter="E",
    title="Forgotten samples",
    hint="Neighbours upset the same filters. Draw a lasso, or click a dot or a cluster.",
    draw=draw,
    size=(6, 420),
    needs=(SALIENCY,),
    follows=("classes", "samples", "sample", "layer", "filter"),
    about="stage",
    instead=no_forgotten_samples,
    pick=pick,
)
