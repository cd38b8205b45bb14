"""A panel's form for running its analyses with other parameters. It is built from the catalog."""

from itertools import groupby
from typing import Any, get_args

from dash import html
from dash.development.base_component import Component
from pydantic.fields import FieldInfo

from kdrift_dashboard.data.parameters import fields_of
from kdrift_dashboard.forms import field, form, line, one_of, submit
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import choice, toggle

BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def tuned(view: View, scene: Scene) -> dict[str, Any]:
    """Those of a view's parameters that differ from their defaults."""
    fields = fields_of(view.analyses)
    return {key: value for key, value in scene.selection.params if key in fields}


def is_open(view: View, scene: Scene) -> bool:
    """Whether the form stands in the view's place."""
    return scene.selection.form == view.key and scene.source.may_request and bool(fields_of(view.analyses))


def rerun_button(view: View, scene: Scene) -> Component | None:
    """Opens the form. It names the parameters in force, so that nobody takes the result for the usual one."""
    label = ", ".join(f"{key.partition('.')[2]}={value}" for key, value in tuned(view, scene).items())
    if not scene.source.may_request:
        return choice(label, _defaults(view, scene), "chip tuned", title="Use the defaults") if label else None
    if not fields_of(view.analyses):
        return None
    opened, style = is_open(view, scene), "chip tuned" if label else "icon sliders"
    return toggle(label, {"form": None if opened else view.key}, style, opened, title="Other parameters")


def rerun_form(view: View, scene: Scene) -> Component:
    """A row of fields for each analysis."""
    values = tuned(view, scene)
    rows = [
        html.Fieldset([html.Legend(analysis), *(_field(key, info, values) for key, info in fields)])
        for analysis, fields in groupby(fields_of(view.analyses).items(), lambda item: item[0].partition(".")[0])
    ]
    buttons = [submit("Run"), choice("Use the defaults", _defaults(view, scene)), choice("Close", {"form": None})]
    return form([*rows, html.Div(buttons, className="buttons")], "rerun scroll", kind="rerun", target=view.key)


def _defaults(view: View, scene: Scene) -> dict[str, Any]:
    own = tuned(view, scene)
    return {"form": None, "params": [pair for pair in scene.selection.params if pair[0] not in own]}


def _field(key: str, info: FieldInfo, values: dict[str, Any]) -> Component:
    name, value = key.partition(".")[2], str(values.get(key, info.default))
    if options := get_args(info.annotation):
        return field(name, one_of(key, options, value))
    bounds = (
        f"{sign} {getattr(m, word):,}" for m in info.metadata for word, sign in BOUNDS.items() if hasattr(m, word)
    )
    return field(name, line(key, value, placeholder=str(info.default)), ", ".join(bounds))
