"""Small controls. Each says in a data attribute what it does; assets/events.js sends that to the server."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from kdrift_core.protocol.schemas import JobCounts
from kdrift_core.results import Result
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.wording import shorten, time_left


def sends(**event: Any) -> dict[str, Any]:
    """The attribute that makes a click on an element an `Event`."""
    return {"data-event": json.dumps(event)}


def choice(children: Any, changes: Mapping[str, Any], style: str = "button", **props: Any) -> Component:
    """A button that changes the selection."""
    return html.Button(children, type="button", className=style, **sends(kind="choose", changes=changes), **props)


def toggle(children: Any, changes: Mapping[str, Any], style: str, pressed: bool, **props: Any) -> Component:
    """A `choice` that shows whether it is in force."""
    return choice(children, changes, style, **{"aria-pressed": str(pressed).lower()}, **props)


def action(label: str, kind: str, target: str = "", *, primary: bool = False, **params: Any) -> Component:
    """A button that acts on a job. `params` are those of an analysis to compute."""
    style = "button primary" if primary else "button"
    return html.Button(label, className=style, **sends(kind=kind, target=target, params=params))


def confirmed(label: str, question: str, **event: Any) -> Component:
    """A button for what cannot be undone. Its event is sent once the question is answered with yes."""
    return html.Button(label, className="button", **sends(question=question, **event))


def link(children: Any, selection: Selection, **props: Any) -> Component:
    """A link to another page of the dashboard."""
    return dcc.Link(children, href=f"/{selection.search}", **props)


def arrows(back: Mapping[str, Any] | None, forward: Mapping[str, Any] | None, *titles: str) -> list[Component]:
    """Buttons that step either way with these changes. At an end there is none, and the button is disabled."""
    return [
        choice(sign, changes or {}, title=title, disabled=changes is None)
        for sign, changes, title in zip("‹›", (back, forward), titles, strict=True)
    ]


def stepper(key: str, values: Sequence[Any], place: int, label: str = "", **kept: Any) -> Component:
    """`arrows` that set a key of the selection to the value before or after `values[place]`."""
    back, forward = ({key: values[to]} | kept if 0 <= to < len(values) else None for to in (place - 1, place + 1))
    buttons = arrows(back, forward, f"Previous {key}", f"Next {key}")
    return html.Span([html.Span(label, className="muted") if label else None, *buttons], className="pager")


def pager(page: int, pages: int) -> Component | None:
    """Buttons that turn the page, if there are several."""
    return stepper("page", range(1, pages + 1), page - 1, f"Page {page} of {pages}") if pages > 1 else None


def menu(key: str, names: Iterable[str], chosen: str | None) -> Component:
    """A drop-down list that sets one key of the selection."""
    options = [html.Option(name, value=name, selected=name == chosen, key=name) for name in names]
    attributes: dict[str, Any] = {"data-key": key, "aria-label": key.capitalize()}
    select = html.Select(options, disabled=not options, **attributes)
    return html.Label([html.Span(key.capitalize(), className="muted"), select], className="menu")


def swatch(colour: str) -> Component:
    """A dot of colour."""
    return html.Span(className="swatch", style={"background": colour})


def swatches(key: Mapping[str, str]) -> list[list[Component | str]]:
    """Colours by meaning, as the sentences of a `caption`."""
    return [[swatch(colour), text] for text, colour in key.items()]


def class_key(scene: Scene) -> dict[str, str]:
    """The colours of the chosen task's classes, by name."""
    return {scene.class_names[label]: scene.class_colour(label) for label in scene.manifest.tasks[scene.task].classes}


def class_chips(scene: Scene) -> Component:
    """The chosen task's classes: a key to their colours, where a click selects or releases a class."""
    chosen, chips = scene.selection.classes, []
    for label in scene.manifest.tasks[scene.task].classes:
        text = [swatch(scene.class_colour(label)), scene.class_names[label]]
        style = "chip faded" if chosen and label not in chosen else "chip"
        chips.append(
            toggle(
                text,
                {"classes": [*set(chosen) ^ {label}]},
                style,
                label in chosen,
                title=scene.class_names[label],
            )
        )
    return html.Div(chips, className="chips classes")


def filter_tag(scene: Scene, result: Result, index: int) -> Component:
    """A place on a result's filter axis, by name. A click selects that filter."""
    layer, channel = result["layers"][result["filter_layer"][index]], int(result["filter_channel"][index])
    chosen = (layer, channel) == (scene.selection.layer, scene.selection.filter)
    title = f"Filter {channel} of {layer}"
    return toggle(f"{shorten(layer, 24)}:{channel}", {"layer": layer, "filter": channel}, "tag", chosen, title=title)


def progress_bar(done: float) -> Component:
    """A bar filled to the share `done`."""
    return html.Progress(value=f"{done:.3f}", max="1")


def job_status(jobs: JobCounts, seconds_left: float | None) -> Component:
    """How far a run's jobs are."""
    parts: list[Component] = []
    if jobs.active:
        done = jobs.total - jobs.active
        parts += [progress_bar(done / jobs.total), html.Span(f"{done:,} of {jobs.total:,} jobs")]
        parts += [html.Span(time_left(seconds_left))] if seconds_left is not None else []
    elif jobs.succeeded == jobs.total:
        parts += [swatch("var(--good)"), html.Span(f"{jobs.total:,} jobs done")]
    if jobs.failed:
        parts.append(html.Span(f"{jobs.failed:,} failed", className="harm"))
    if jobs.cancelled:
        parts.append(html.Span(f"{jobs.cancelled:,} cancelled"))
    return html.Span(parts, className="job-status")


def facts(pairs: Iterable[tuple[Any, str]]) -> Component:
    """A list of names and values."""
    rows = [html.Div([html.Dt(name), html.Dd(value, title=value)]) for name, value in pairs]
    return html.Dl(rows, className="facts")


def caption(*sentences: Any) -> Component:
    """Small print under a figure."""
    return html.Div([html.Span(sentence) for sentence in sentences if sentence is not None], className="caption")
