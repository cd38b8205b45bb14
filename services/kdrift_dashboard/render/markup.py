"""Components as HTML. A browser takes it in far sooner than React builds the same, and a report needs no more."""

import re
from html import escape
from typing import Any

from dash import dcc
from dash.development.base_component import Component
from pydantic_core import to_json

TAGS = {"Link": "a"}
VOID = frozenset({"br", "col", "hr", "img", "input"})
NAMES = {"className": "class", "htmlFor": "for"}
INERT = frozenset({"className", "title", "role", "data-view", "src", "alt", "style"})
"""The attributes of a page with no server behind it: ids would repeat, and events have nowhere to go."""
NOT_ATTRIBUTES = re.compile(r"_.*|available_.*|children|key").fullmatch


def markup(node: Any, *, live: bool = True) -> str:
    """A component, a text or a list of them. All text is escaped. Unless `live`, buttons are mere words."""
    if node is None:
        return ""
    if isinstance(node, list | tuple):
        return "".join([markup(child, live=live) for child in node])
    if not isinstance(node, Component):
        return escape(str(node))
    if isinstance(node, dcc.Graph):
        return _graph(vars(node), live)
    props, kind = vars(node), type(node).__name__
    tag, content = TAGS.get(kind, kind.lower()), markup(props.get("children"), live=live)
    shown = {name: value for name, value in props.items() if (not NOT_ATTRIBUTES(name) if live else name in INERT)}
    if tag == "textarea":
        # The parser drops one newline here.
        content = "\n" + escape(shown.pop("value", ""))
    elif tag == "button" and not live:
        tag = "span"
    elif kind == "Link":
        shown["data-link"] = True
    elif "data-event" in shown and tag != "button":
        shown.setdefault("tabIndex", 0)
    start = f"<{tag}{''.join([_attribute(name, value) for name, value in shown.items()])}>"
    return start if tag in VOID else f"{start}{content}</{tag}>"


def _attribute(name: str, value: Any) -> str:
    if value is None or value is False:
        return ""
    if isinstance(value, dict):
        value = ";".join(f"{re.sub('(?=[A-Z])', '-', key).lower()}:{part}" for key, part in value.items())
    return f' {NAMES.get(name, name)}="{"" if value is True else escape(str(value))}"'


def _graph(props: dict[str, Any], live: bool) -> str:
    """The figure travels in an attribute, so no script holds users' text. assets/figures.js draws it."""
    figure = to_json(props["figure"] | {"config": props["config"]}, inf_nan_mode="null", fallback=lambda a: a.tolist())
    # Between single quotes, the many double ones of JSON can stay as they are.
    text = escape(figure.decode(), quote=False).replace("'", "&#39;")
    names = _attribute("data-graph", props["id"]) + _attribute("id", props["id"] if live else None)
    return f"<div class=\"graph\"{names} data-figure='{text}'></div>"
