"""(E) The selected samples: each picture, its attribution map, and its true and predicted class."""

import math

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.protocol.schemas import Job
from kdrift_core.results import Result
from kdrift_core.results.predictions import LABEL_DRIFT, PICTURES
from kdrift_core.results.saliency import ATTRIBUTION
from kdrift_dashboard.charts.images import map_url, picture_url
from kdrift_dashboard.charts.samples import followed, has_diverged, mistake, on_show
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import compute, job_notice, nothing_to_compare, notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import choice, pager, toggle
from kdrift_dashboard.wording import count

PAGE_SIZE = 24


def draw(scene: Scene) -> list[Component | None]:
    """One page of cards. With nothing selected, it pages through all forgotten samples."""
    samples, forgotten = on_show(scene), scene.result(LABEL_DRIFT)["forgotten"][scene.stage]
    clear, total = choice("Clear selection", {"samples": [], "classes": []}), int(forgotten.sum())
    narrowed = scene.selection.samples or scene.selection.classes
    if not len(samples):
        if not narrowed:
            return [_nothing_forgotten(scene)]
        return [notice("empty", f"None of the selected samples is forgotten at {scene.selection.stage}", None, clear)]
    pages = math.ceil(len(samples) / PAGE_SIZE)
    page = min(scene.selection.page or 1 + int(np.argmax(samples == followed(scene))) // PAGE_SIZE, pages)
    summary = f"{len(samples):,} of {total:,} selected" if narrowed else count(total, "forgotten sample")
    if not forgotten[samples].all():
        summary = f"{len(samples):,} selected, {forgotten[samples].sum():,} of them forgotten"
    tools = [html.Span(summary, className="tally"), clear if narrowed else None, pager(page, pages)]
    maps = (scene.optional(ATTRIBUTION, maps=total) or scene.optional(ATTRIBUTION)) if total else None
    cards = [_card(scene, sample, maps, page) for sample in samples[(page - 1) * PAGE_SIZE :][:PAGE_SIZE].tolist()]
    return [
        html.Div(tools, className="tools"),
        html.Div(cards, className="scroll cards"),
        job_notice(scene, "pictures", "Pictures"),
        _maps_notice(scene, maps, total) if total else None,
    ]


def _nothing_forgotten(scene: Scene) -> Component | None:
    if has_diverged(scene):
        return notice("inapplicable", "No forgetting that can be measured", "One of the two stages diverged.")
    task, stage = scene.selection.task, scene.selection.stage
    return notice("good", "Nothing forgotten", f"{stage} keeps every sample of {task} that was learned.")


def _maps_notice(scene: Scene, maps: Result | None, total: int) -> Component | None:
    if maps is None:
        return job_notice(scene, "attribution", "Maps")
    if len(maps["sample"]) == total:
        return None
    if scene.job(ATTRIBUTION, maps=total):
        return job_notice(scene, "attribution", "The other maps", maps=total)
    rest = compute(scene, "Compute all maps", "attribution", maps=total)
    return notice("absent", f"{len(maps['sample']):,} of {total:,} samples have a map", None, rest)


def watches(scene: Scene) -> list[Job | None]:
    """The job that maps every forgotten sample."""
    drift = scene.optional(LABEL_DRIFT)
    total = int(drift["forgotten"][scene.stage].sum()) if drift else 0
    return [scene.job(ATTRIBUTION, maps=total)] if total else []


def _card(scene: Scene, sample: int, maps: Result | None, page: int) -> Component:
    drift, pictures = scene.result(LABEL_DRIFT), scene.optional(PICTURES)
    parts: list[Component] = []
    picture = pictures["picture"][sample] if pictures else None
    if picture is not None:
        parts.append(html.Img(src=picture_url(picture), alt=f"Sample {sample}", className="picture"))
    if maps and drift["forgotten"][scene.stage, sample]:
        found = maps["map"][maps["sample"] == sample]
        why = f"Maps are computed for {len(maps['sample']):,} of the {maps['forgotten']:,} forgotten samples."
        parts.append(
            html.Img(src=map_url(found[0], picture), alt=f"Map of sample {sample}", className="map")
            if len(found)
            else html.Span("no map", className="no-map", title=why)
        )
    (legend, words), chosen = mistake(scene, sample), sample == scene.selection.sample
    changes = {"sample": None if chosen else sample, "page": page if page > 1 else None}
    follow = toggle("", changes, "follow", chosen, title=f"Follow sample {sample}: {words}")
    return html.Figure([*parts, legend, follow], className="card", key=str(sample))


VIEW = View(
    key="gallery",
    letter="E",
    title="Images and maps",
    hint="True class → prediction. Maps mark pixels tied to the upset filters: a hint, not a cause.",
    draw=draw,
    size=(6, 420),
    needs=(LABEL_DRIFT,),
    extras=("saliency", "pictures", "attribution"),
    watches=watches,
    follows=("classes", "samples", "sample", "page"),
    about="stage",
    instead=lambda scene: None if scene.selection.samples else nothing_to_compare(scene),
)
