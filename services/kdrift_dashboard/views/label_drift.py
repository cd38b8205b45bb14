"""(D) How many samples each stage has forgotten, above what it takes them for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results.predictions import LABEL_DRIFT
from kdrift_dashboard.charts.class_rows import Row, class_rows, row_of
from kdrift_dashboard.charts.flows import NODE_WIDTH, Flow, Sankey
from kdrift_dashboard.charts.samples import UNSEEN, followed, of_chosen_classes
from kdrift_dashboard.charts.stage_window import StageWindow
from kdrift_dashboard.figures import FADED, Trace, axis, csv_column, graph, hover, level, named_ticks, plain, stage_band
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import no_later_stage, notice
from kdrift_dashboard.theme import translucent
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, class_chips, class_key
from kdrift_dashboard.wording import count, shorten

MAX_FLOWS = 400
"""Beyond so many, the thinnest are left out."""
LANES = 24
"""How many marks that take the pointer fit above one another."""


@dataclass(frozen=True)
class Paths:
    """The selected classes' samples that are ever forgotten, and the row of each at the stages on show."""

    stages: list[int]
    sample: np.ndarray
    label: np.ndarray
    rows: list[Row]
    row: np.ndarray
    """`[column, sample]`"""


def _paths(scene: Scene) -> Paths:
    drift, stages = scene.result(LABEL_DRIFT), [scene.stages[0], *StageWindow(scene).stages]
    sample = np.flatnonzero(of_chosen_classes(scene, drift["forgotten"].any(axis=0)))
    predicted = drift["predicted"][stages][:, sample]
    rows = class_rows(scene.manifest, scene.task, predicted)
    return Paths(stages, sample, drift["label"][sample], rows, row_of(rows, predicted))


def draw(scene: Scene) -> list[Component | None]:
    """Bars and Sankey share the axis of stages."""
    drift, theme = scene.result(LABEL_DRIFT), scene.theme
    if not drift["forgotten"].any():
        return [_nothing_forgotten(scene)]
    paths = _paths(scene)
    # A kind is a true class, twice over: its samples that are selected, then those that are not.
    sankey = Sankey(paths.row, 2 * paths.label + ~scene.chosen(paths.sample, paths.label))
    flows = sorted(sankey.flows, key=lambda flow: -flow.size * (FADED if flow.kind % 2 else 1))[:MAX_FLOWS]
    names = [scene.stage_names[stage] for stage in paths.stages]
    bands = stage_band(theme, paths.stages.index(scene.stage) if scene.stage in paths.stages else None)
    bars, fixed = _bars(scene, paths), {"fixedrange": True, "showgrid": False}
    route, skipped = _route(scene, paths, sankey), paths.stages[1] - paths.stages[0] - 1
    figure = graph(
        "labels",
        theme,
        [
            bars,
            _flow_tips(scene, paths, flows, sankey.height / LANES),
            _nodes(scene, paths, sankey),
            _table(scene, paths, sankey),
        ],
        (scene.selection.run, scene.task),
        key=class_key(scene),
        xaxis=axis(theme, heading="Stage", range=[-0.4, len(names) - 0.6], **fixed, **named_ticks(names, length=10)),
        yaxis=axis(theme, "Predicted as", domain=[0, 0.78], range=[sankey.height, 0], **fixed)
        | {"tickvals": sankey.centres, "ticktext": [plain(shorten(name, 22)) for name, _ in paths.rows]},
        yaxis2=axis(theme, "Forgotten", domain=[0.81, 1], range=[0, 1.4 * max(1, *bars["y"])], **fixed)
        | {"zeroline": True, "showticklabels": False},
        shapes=[*bands, *_ribbons(scene, flows), *route, *([level(0.5, theme.text, "y")] if skipped else [])],
        barmode="overlay",
        hoverdistance=40,
    )
    thin = len(sankey.flows) - len(flows)
    return [
        html.Div([class_chips(scene), StageWindow(scene).controls()], className="tools"),
        figure,
        caption(
            f"{len(paths.sample):,} of {count(len(drift['label']), 'test sample')} forgotten at some stage",
            "Flows are coloured by true class",
            f"The dashes stand for {count(skipped, 'stage')}" if skipped else None,
            f"The line is #{scene.selection.sample}" if route else None,
            f"{count(thin, 'thin flow')} left out" if thin else None,
        ),
    ]


def _nothing_forgotten(scene: Scene) -> Component:
    unknown = (scene.result(LABEL_DRIFT)["predicted"][list(scene.stages)] < 0).all(axis=1)
    if unknown.any():
        names = ", ".join(np.array(scene.stages_on_offer)[unknown])
        return notice("inapplicable", "No forgetting that can be measured", f"{names} diverged.")
    return notice("good", "Nothing forgotten", f"Every later stage keeps all of {scene.selection.task}.")


def _bars(scene: Scene, paths: Paths) -> Trace:
    drift = scene.result(LABEL_DRIFT)
    sizes = drift["forgotten"][paths.stages][:, paths.sample].sum(axis=1)
    diverged = (drift["predicted"][paths.stages] < 0).all(axis=1)
    labels = ["diverged" if flag else f"{size:,}" for size, flag in zip(sizes, diverged, strict=True)]
    texts = (
        f"{scene.stage_names[stage]}: {label}{'' if flag else ' forgotten'}"
        for stage, label, flag in zip(paths.stages, labels, diverged, strict=True)
    )
    return {
        "type": "bar",
        "name": "forgotten",
        "yaxis": "y2",
        "x": np.arange(len(sizes)),
        "y": np.where(diverged, 0, sizes),
        "width": 0.3,
        "text": labels,
        "textposition": "outside",
        "constraintext": "none",
        "cliponaxis": False,
        "textfont": {"color": scene.theme.text},
        "marker": {
            "color": scene.theme.harm,
            "opacity": [1 if s == scene.stage else 0.5 for s in paths.stages],
        },
        "customdata": [[column] for column in range(len(sizes))],
    } | hover(*texts)


def _ribbons(scene: Scene, flows: list[Flow]) -> list[dict[str, Any]]:
    outlines: dict[int, list[str]] = {}
    for flow in sorted(flows, key=lambda flow: -(flow.kind % 2)):
        outlines.setdefault(flow.kind, []).append(flow.outline())
    style = {"type": "path", "name": "flows", "layer": "below", "fillrule": "nonzero", "line": {"width": 0}}
    return [
        style | {"path": "".join(parts), "fillcolor": translucent(scene.class_colour(kind // 2), (0.55, 0.1)[kind % 2])}
        for kind, parts in outlines.items()
    ]


def _route(scene: Scene, paths: Paths, sankey: Sankey) -> list[dict[str, Any]]:
    """The line of the sample that is followed."""
    line = {"color": scene.theme.text, "width": 1.5}
    return [
        {"type": "path", "name": "route", "line": line, "path": sankey.route(place)}
        for place in np.flatnonzero(paths.sample == followed(scene)).tolist()
    ]


def _flow_tips(scene: Scene, paths: Paths, flows: list[Flow], spacing: float) -> Trace:
    """Unseen marks on the ribbons, which take the pointer."""
    marked = [(flow, spot) for flow in flows for spot in flow.spots(spacing)]
    texts = (
        f"{count(flow.size, 'sample')} of {scene.class_names[flow.kind // 2]}\n"
        f"{paths.rows[flow.source][0]} → {paths.rows[flow.target][0]}"
        for flow, _ in marked
    )
    x, y = np.array([spot for _, spot in marked]).round(2).T
    custom = [[flow.column + 1, flow.target, flow.source, flow.kind // 2] for flow, _ in marked]
    tips = {"name": "flow tips", "x": x, "y": y, "mode": "markers", "marker": UNSEEN, "customdata": custom}
    return tips | {"meta": {"csv": False}} | hover(*texts)


def _table(scene: Scene, paths: Paths, sankey: Sankey) -> Trace:
    """Every flow, for the CSV file alone."""
    column, source, target, kind, size = np.array([flow[:5] for flow in sankey.flows]).T
    stages, rows = [scene.stage_names[stage] for stage in paths.stages], [name for name, _ in paths.rows]
    labels, true = np.unique(kind // 2, return_inverse=True)
    columns = {
        "From stage": csv_column(stages, column),
        "Stage": csv_column(stages[1:], column),
        "True class": csv_column(map(scene.class_names.__getitem__, labels), true),
        "From class": csv_column(rows, source),
        "To class": csv_column(rows, target),
        "Selected": csv_column(("yes", "no"), kind % 2),
        "Samples": {"places": size},
    }
    return {"name": "flows", "visible": False, "meta": {"columns": columns}}


def _nodes(scene: Scene, paths: Paths, sankey: Sankey) -> Trace:
    columns, rows = np.nonzero(sankey.sizes)
    colours = [
        scene.class_colour(labels[0]) if len(labels) == 1 and labels[0] >= 0 else scene.theme.missing
        for _, labels in paths.rows
    ]
    texts = (
        f"{scene.stage_names[paths.stages[column]]}: {paths.rows[row][0]}\n"
        + count(sankey.sizes[column, row], "sample")
        for column, row in zip(columns, rows, strict=True)
    )
    return {
        "type": "bar",
        "name": "nodes",
        "meta": {"csv": False},
        "x": columns,
        "base": sankey.tops[columns, rows],
        "y": sankey.sizes[columns, rows],
        "width": NODE_WIDTH,
        "marker": {"color": [colours[row] for row in rows], "line": {"width": 0}},
        "customdata": np.column_stack([columns, rows]),
    } | hover(*texts)


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A bar is a stage. A node, or a flow that arrives there, is also its samples."""
    paths, (column, *place) = _paths(scene), marks[0].custom
    # Nothing is forgotten yet at the task's own stage, so its nodes keep the stage that is chosen.
    changes = ({} if place and not column else StageWindow(scene).choose(paths.stages[column])) | {"samples": ()}
    if place:
        properties = (paths.row[column], paths.row[column - 1], paths.label)
        inside = np.all([values == wanted for values, wanted in zip(properties, place, strict=False)], axis=0)
        changes["samples"] = paths.sample[inside].tolist()
    return changes


VIEW = View(
    key="labels",
    letter="D",
    title="Label drift",
    hint="What the forgotten samples are taken for at each stage.",
    usage="Click a bar, a node or a flow.",
    draw=draw,
    size=(6, 470),
    needs=(LABEL_DRIFT,),
    follows=("stage", "window", "classes", "samples", "sample"),
    about="task",
    instead=no_later_stage,
    pick=pick,
)
