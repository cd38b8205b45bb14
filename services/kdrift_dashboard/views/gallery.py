"""(E) The selected samples: each picture, its attribution map, and its true and predicted class."""

import math

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_core.schemas import Job
from kdrift_dashboard.images import map_url, picture_url
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import compute, job_notice, no_forgotten_samples, notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import choice, pager, swatch
from kdrift_dashboard.wording import count

PAGE_SIZE = 24


def draw(scene: Scene) -> list[Component | None]:
    """One page of cards. With nothing selected, it pages through all forgotten samples."""
    saliency = scene.result("saliency")
    places = np.flatnonzero(scene.chosen(saliency["sample"], saliency["label"]))
    clear = choice("Clear selection", {"samples": [], "classes": []})
    if not len(places):
        return [notice("empty", f"None of the selected samples is forgotten at {scene.selection.stage}", None, clear)]
    pages = math.ceil(len(places) / PAGE_SIZE)
    page = min(scene.selection.page or 1, pages)
    narrowed, total = scene.selection.samples or scene.selection.classes, len(saliency["sample"])
    summary = f"{len(places):,} of {total:,} selected" if narrowed else count(total, "forgotten sample")
    tools = [html.Span(summary, className="tally"), clear if narrowed else None, pager(page, pages)]
    maps = scene.optional("attribution", maps=total) or scene.optional("attribution")
    cards = [_card(scene, place, maps) for place in places[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]
    return [
        html.Div(tools, className="tools"),
        html.Div(cards, className="scroll cards"),
        job_notice(scene, "pictures", "Pictures"),
        _maps_notice(scene, maps, total),
    ]


def _maps_notice(scene: Scene, maps: Result | None, total: int) -> Component | None:
    if maps is None:
        return job_notice(scene, "attribution", "Maps")
    if len(maps["sample"]) == total:
        return None
    if scene.job("attribution", maps=total):
        return job_notice(scene, "attribution", "The other maps", maps=total)
    rest = compute(scene, "Compute all maps", "attribution", maps=total)
    return notice("absent", f"{len(maps['sample']):,} of {total:,} samples have a map", None, rest)


def watches(scene: Scene) -> list[Job | None]:
    """The job that maps every forgotten sample."""
    saliency = scene.optional("saliency")
    return [scene.job("attribution", maps=len(saliency["sample"]))] if saliency else []


def _card(scene: Scene, place: int, maps: Result | None) -> Component:
    saliency, pictures = scene.result("saliency"), scene.optional("pictures")
    sample = int(saliency["sample"][place])
    parts: list[Component] = []
    picture = pictures["picture"][sample] if pictures else None
    if picture is not None:
        parts.append(html.Img(src=picture_url(picture), alt=f"Sample {sample}", className="picture"))
    if maps:
        found = maps["map"][maps["sample"] == sample]
        why = f"Maps are computed for {len(maps['sample']):,} of the {maps['forgotten']:,} forgotten samples."
        parts.append(
            html.Img(src=map_url(found[0], picture), alt=f"Map of sample {sample}", className="map")
            if len(found)
            else html.Span("no map", className="no-map", title=why)
        )
    lines = [
        html.Div(
            [html.Span(role, className="role"), swatch(scene.class_colour(label)), scene.class_names[label]],
            title=scene.class_names[label],
        )
        for role, label in (("true", saliency["label"][place]), ("pred.", saliency["predicted"][place]))
    ]
    legend = html.Figcaption([html.Div(f"#{sample}", className="muted"), *lines])
    return html.Figure([*parts, legend], className="card", key=str(sample))


VIEW = View(
    key="gallery",
    letter="E",
    title="Images and maps",
    hint="Maps mark pixels tied to the upset filters, smoothed and clipped: a hint, not a cause.",
    draw=draw,
    size=(6, 420),
    needs=("saliency",),
    extras=("pictures", "attribution"),
    watches=watches,
    follows=("classes", "samples", "page"),
    about="stage",
    instead=no_forgotten_samples,
)
