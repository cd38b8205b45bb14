"""Forms. Submitting one sends an `Event` with its fields; assets/events.js does that.

A form holds what is being typed, so it must stand in a slot that polls do not draw again.
"""

import json
from collections.abc import Iterable
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component


def form(children: list[Component | None], style: str, **event: Any) -> Component:
    """Fields and buttons, with the event that Enter or `submit` sends."""
    attributes: dict[str, Any] = {"data-submit": json.dumps(event)}
    return html.Form(children, className=style, **attributes)


def submit(label: str, *, primary: bool = True) -> Component:
    """The button that sends its form."""
    return html.Button(label, type="submit", className="button primary" if primary else "button")


def line(name: str, value: str = "", **props: Any) -> Component:
    """One line of text."""
    return dcc.Input(name=name, value=value, autoComplete="off", **props)


def lines(name: str, value: str) -> Component:
    """Several lines of text."""
    return dcc.Textarea(name=name, value=value, rows=4)


def one_of(name: str, options: Iterable[str], chosen: str) -> Component:
    """A drop-down list."""
    return html.Select([html.Option(o, value=o, selected=o == chosen, key=o) for o in options], name=name)


def field(label: str, control: Component, note: str = "") -> Component:
    """A control under its label."""
    small = html.Small(note, className="muted") if note else None
    return html.Label([html.Span(label, className="muted"), control, small], className="field")


def search_form(text: str | None, **props: Any) -> Component:
    """Sets the words that runs are searched for."""
    box = line("find", text or "", placeholder="Search runs", maxLength=200, **props)
    return form([box, submit("Search", primary=False)], "search", kind="choose")
