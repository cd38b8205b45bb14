"""(D) How many samples each stage has forgotten, above what it takes them for."""

from dataclasses import dataclass

import numpy as np
from dash.development.base_component import Component

from kdrift_dashboard.class_rows import Row, class_rows
from kdrift_dashboard.figures import Trace, axis, graph, hover, named_ticks, plain, stage_band
from kdrift_dashboard.flows import NODE_WIDTH, SPOTS, Sankey
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import no_later_stage, notice
from kdrift_dashboard.theme import translucent
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption
from kdrift_dashboard.wording import count, shorten

MAX_LATER_STAGES = 11


@dataclass(frozen=True)
class Paths:
    """The samples that are ever forgotten, and the row that each is in at the stages on show."""

    stages: list[int]
    sample: np.ndarray
    label: np.ndarray
    rows: list[Row]
    row: np.ndarray
    """`[column, sample]`"""


def _paths(scene: Scene) -> Paths:
    drift, later = scene.result("label_drift"), scene.stages[1:]
    centre = (scene.stage or 0) - later[0]
    first = max(0, min(centre - MAX_LATER_STAGES // 2, len(later) - MAX_LATER_STAGES))
    stages = [scene.stages[0], *later[first : first + MAX_LATER_STAGES]]
    sample = np.flatnonzero(drift["forgotten"].any(axis=0))
    predicted = drift["predicted"][stages][:, sample]
    rows, row = class_rows(scene.manifest, scene.task, predicted), np.zeros(predicted.shape, int)
    for place, (_, labels) in enumerate(rows):
        row[np.isin(predicted, labels)] = place
    return Paths(stages, sample, drift["label"][sample], rows, row)


def draw(scene: Scene) -> list[Component | None]:
    """Bars and Sankey share the axis of stages."""
    drift, theme = scene.result("label_drift"), scene.theme
    if not drift["forgotten"].any():
        return [_nothing_forgotten(scene)]
    paths = _paths(scene)
    # A kind is a true class, twice over: its samples that are selected, then those that are not.
    sankey = Sankey(paths.row, 2 * paths.label + ~scene.chosen(paths.sample, paths.label))
    names = [scene.stage_names[stage] for stage in paths.stages]
    bands = stage_band(theme, paths.stages.index(scene.stage) if scene.stage in paths.stages else None)
    bars, fixed = _bars(scene, paths), {"fixedrange": True, "showgrid": False}
    figure = graph(
        "labels",
        theme,
        [bars, *_ribbons(scene, sankey), _flow_tips(scene, paths, sankey), _nodes(scene, paths, sankey)],
        (scene.selection.run, scene.task),
        xaxis=axis(theme, range=[-0.3, len(names) - 0.7], **fixed, **named_ticks(names, length=10)),
        yaxis=axis(theme, "Predicted as", domain=[0, 0.75], range=[sankey.height, 0], **fixed)
        | {"tickvals": sankey.centres, "ticktext": [plain(shorten(name, 22)) for name, _ in paths.rows]},
        yaxis2=axis(theme, "Forgotten", domain=[0.78, 1], range=[0, 1.3 * max(1, *bars["y"])], **fixed)
        | {"zeroline": True, "showticklabels": False},
        shapes=bands,
        barmode="overlay",
    )
    hidden = len(scene.stages) - len(paths.stages)
    return [
        figure,
        caption(
            f"{len(paths.sample):,} of {count(len(drift['label']), 'test sample')} forgotten at some stage",
            "Flows are coloured by true class",
            f"{count(hidden, 'stage')} further from the chosen one left out" if hidden else None,
        ),
    ]


def _nothing_forgotten(scene: Scene) -> Component:
    unknown = (scene.result("label_drift")["predicted"][list(scene.stages)] < 0).all(axis=1)
    if unknown.any():
        names = ", ".join(np.array(scene.stages_on_offer)[unknown])
        return notice("inapplicable", "No forgetting that can be measured", f"{names} diverged.")
    return notice("good", "Nothing forgotten", f"Every later stage keeps all of {scene.selection.task}.")


def _bars(scene: Scene, paths: Paths) -> Trace:
    drift = scene.result("label_drift")
    sizes = drift["forgotten"][paths.stages].sum(axis=1)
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
        "textfont": {"color": scene.theme.text},
        "marker": {
            "color": scene.theme.harm,
            "opacity": [1 if s == scene.stage else 0.5 for s in paths.stages],
        },
        "customdata": [[column] for column in range(len(sizes))],
    } | hover(*texts)


def _ribbons(scene: Scene, sankey: Sankey) -> list[Trace]:
    outlines: dict[str, list[np.ndarray]] = {}
    for flow in sorted(sankey.flows, key=lambda flow: -(flow.kind % 2)):
        colour = translucent(scene.class_colour(flow.kind // 2), 0.1 if flow.kind % 2 else 0.5)
        outlines.setdefault(colour, []).append(flow.outline())
    style = {"name": "flows", "mode": "none", "fill": "toself", "hoverinfo": "skip"}
    shapes = {colour: np.concatenate(parts).round(3) for colour, parts in outlines.items()}
    return [style | {"x": xy[:, 0], "y": xy[:, 1], "fillcolor": colour} for colour, xy in shapes.items()]


def _flow_tips(scene: Scene, paths: Paths, sankey: Sankey) -> Trace:
    """Unseen marks on the ribbons, which take the pointer."""
    flows = [flow for flow in sankey.flows for _ in SPOTS]
    texts = (
        f"{count(flow.size, 'sample')} of {scene.class_names[flow.kind // 2]}\n"
        f"{paths.rows[flow.source][0]} → {paths.rows[flow.target][0]}"
        for flow in flows
    )
    spots = np.concatenate([flow.spots() for flow in sankey.flows])
    return {
        "name": "flow tips",
        "x": spots[:, 0],
        "y": spots[:, 1],
        "mode": "markers",
        "marker": {"opacity": 0, "size": 14},
        "customdata": [[flow.column + 1, flow.target, flow.source, flow.kind // 2] for flow in flows],
    } | hover(*texts)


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
    changes: Changes = {"stage": scene.stage_names[paths.stages[column]], "samples": ()}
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
    needs=("label_drift",),
    follows=("stage", "classes", "samples"),
    about="task",
    instead=no_later_stage,
    pick=pick,
)
