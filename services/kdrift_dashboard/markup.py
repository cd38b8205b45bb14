"""Dash components as plain HTML, for a page with no server behind it."""

from html import escape
from typing import Any

from dash import dcc
from plotly.io.json import to_json_plotly

ATTRIBUTES = {"className": "class", "title": "title", **{name: name for name in ("role", "data-view", "src", "alt")}}
"""All others are dropped: ids would repeat, and events have nowhere to go."""


def markup(node: Any) -> str:
    """A component, a text or a list of them. A figure travels in an attribute, so no script holds users' text."""
    if node is None:
        return ""
    if isinstance(node, list | tuple):
        return "".join(map(markup, node))
    if isinstance(node, str):
        return escape(node)
    props = node.to_plotly_json()["props"]
    if isinstance(node, dcc.Graph):
        figure = to_json_plotly(props["figure"] | {"config": props["config"] | {"responsive": True}})
        return f'<div class="graph" data-graph="{escape(props["id"])}" data-figure="{escape(figure)}"></div>'
    values = {name: props.get(prop) for prop, name in ATTRIBUTES.items()}
    values["style"] = ";".join(f"{name}:{value}" for name, value in props.get("style", {}).items())
    attributes = "".join(f' {name}="{escape(value)}"' for name, value in values.items() if value)
    tag = type(node).__name__.lower().replace("button", "span")
    return f"<img{attributes}>" if tag == "img" else f"<{tag}{attributes}>{markup(props.get('children'))}</{tag}>"
