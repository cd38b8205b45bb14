"""(F) The test samples that excite the chosen filter most, at the task's own stage and at the chosen one."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results.drift import INFORMATION
from kdrift_core.results.filters import layer_sizes
from kdrift_core.results.predictions import LABEL_DRIFT, PICTURES
from kdrift_core.results.saliency import EXCITATION
from kdrift_dashboard.charts.filter_columns import FilterColumns
from kdrift_dashboard.charts.images import picture_url
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import information_kept, job_notice, nothing_to_compare, notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import choice, stepper, swatch
from kdrift_dashboard.wording import number


def _chosen(scene: Scene) -> bool:
    return None not in (scene.selection.layer, scene.selection.filter)


def instead(scene: Scene) -> Component | None:
    """Nothing is computed until a filter is chosen."""
    if (state := nothing_to_compare(scene)) is not None or _chosen(scene):
        return state
    if information_kept(scene):
        return notice("good", "No filter to inspect", f"Each tells as much about {scene.selection.task} as it did.")
    return notice("empty", "No filter chosen", "Click a cell of the heat map.", _worst(scene))


def _worst(scene: Scene) -> Component | None:
    """The way to the filter that has lost the most, in the chosen layer if there is one."""
    if (result := scene.optional(INFORMATION)) is None:
        return None
    lost = np.nan_to_num(result["delta"][scene.stage], nan=-np.inf)
    if scene.selection.layer in result["layers"]:
        lost[result["filter_layer"] != result["layers"].index(scene.selection.layer)] = -np.inf
    if not lost[index := lost.argmax()] > 0:
        return None
    changes = {"layer": result["layers"][result["filter_layer"][index]], "filter": int(result["filter_channel"][index])}
    return choice("Take the one that lost the most", changes)


def _moments(scene: Scene) -> dict[str, Scene]:
    return {"Before": scene.at(scene.task, scene.stages[0]), "After": scene}


def asks(scene: Scene) -> list[tuple[str, Scene]]:
    """One job a stage serves all filters."""
    if not _chosen(scene) or nothing_to_compare(scene) is not None:
        return []
    return [("pictures", scene), *(("excitation", moment) for moment in _moments(scene).values())]


def draw(scene: Scene) -> list[Component | None]:
    """The two sets of samples, the strongest first."""
    layer, channel = scene.selection.layer or "", scene.selection.filter or 0
    name, sized = f"Filter {channel} of {layer}", scene.optional(EXCITATION) or scene.optional(INFORMATION)
    channels = range(layer_sizes(sized).get(layer, 0) if sized else 0)
    columns = FilterColumns(scene, len(channels))
    # At the edge of the span in sight, a step shows the whole layer again.
    span = columns.span if channel in columns.channels[1:-1] else None
    parts: list[Component | None] = []
    for title, moment in _moments(scene).items():
        parts += [html.H3(f"{title}, at {moment.selection.stage}", className="moment"), _samples(moment)]
    heading = html.Div(name, className="filter-name", title=name)
    return [
        html.Div([heading, stepper("filter", channels, channel, span=span)], className="tools"),
        html.Div(parts, className="scroll"),
        job_notice(scene, "pictures", "Pictures"),
    ]


def _samples(scene: Scene) -> Component | None:
    result, layer, channel = scene.optional(EXCITATION), scene.selection.layer or "", scene.selection.filter or 0
    if result is None:
        return job_notice(scene, "excitation")
    if channel >= layer_sizes(result).get(layer, 0):
        return notice("inapplicable", "No such filter at this stage")
    index = np.flatnonzero(result["filter_layer"] == result["layers"].index(layer))[channel]
    cards = [_card(scene, *pair) for pair in zip(result["sample"][index], result["excitation"][index], strict=True)]
    return html.Div(cards, className="exciting")


def _card(scene: Scene, sample: int, excitation: float) -> Component:
    pictures, label = scene.optional(PICTURES), scene.result(LABEL_DRIFT)["label"][sample]
    picture = (
        html.Img(src=picture_url(pictures["picture"][sample]), alt=f"Sample {sample}")
        if pictures
        else html.Div(f"#{sample}", className="muted")
    )
    name = scene.class_names[label]
    legend = html.Figcaption([swatch(scene.class_colour(label)), name])
    return html.Figure([picture, legend], title=f"Sample {sample}, {name}: output {number(excitation, '.2f')}")


VIEW = View(
    key="excitation",
    letter="F",
    title="What excites it",
    hint="Test samples with the filter's largest output.",
    draw=draw,
    size=(3, 580),
    needs=(LABEL_DRIFT,),
    asks=asks,
    watches=lambda scene: [scene.job(INFORMATION)],
    follows=("layer", "filter", "span"),
    about="stage",
    instead=instead,
)
