"""The page's two callbacks: an event changes the URL, and the URL decides the screen.

Dash drops the answer to a call that a newer one has overtaken, so a late answer never reaches the page. The screen
travels as HTML, which assets/screen.js puts in its place. What is in sight comes first: with the reply to an event,
or in the first answer for an address. The next call brings the rest.
"""

import time
from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, State, ctx, no_update
from dash.development.base_component import Component
from flask import request
from pydantic import ValidationError

from kdrift_core.errors import KdriftError, first_problem
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.data.source import Caches
from kdrift_dashboard.data.viewer import Viewer
from kdrift_dashboard.render.markup import markup
from kdrift_dashboard.render.screen import Screen, Shown
from kdrift_dashboard.render.viewport import Viewport
from kdrift_dashboard.theme import LIGHT, THEMES
from kdrift_dashboard.web.access import VIEWER
from kdrift_dashboard.web.events import Event, Step, handle


def _viewer() -> Viewer:
    return request.environ["asgi.scope"][VIEWER]


def _answer(screen: Screen) -> dict[str, Any]:
    updates = {slot: markup(children) for slot, children in screen.updates.items()}
    return {"shown": screen.shown.model_dump(), "updates": updates}


def connect(dash: Dash, caches: Caches) -> None:
    """Register the callbacks."""
    start, paint, follow = (ClientsideFunction("screen", name) for name in ("start", "paint", "follow"))
    dash.clientside_callback(start, Output("theme", "data"), Output("sight", "data"), Input("url", "id"))
    dash.clientside_callback(paint, Output("shown", "data"), Input("answer", "data"), prevent_initial_call=True)
    moved = [Output("shown", "data", allow_duplicate=True), Output("url", "search")]
    dash.clientside_callback(follow, moved, Input("reply", "data"), prevent_initial_call=True)
    # A complaint or a new token belongs to the page that it came on.
    dash.clientside_callback(
        "() => [null, null]",
        [Output(name, "children", allow_duplicate=True) for name in ("problem", "secret")],
        Input("url", "search"),
        prevent_initial_call=True,
    )

    @dash.callback(
        Output("reply", "data"),
        Output("nudge", "data"),
        Output("problem", "children"),
        Output("secret", "children"),
        Input("event", "data"),
        State("url", "search"),
        State("theme", "data"),
        State("shown", "data"),
        State("sight", "data"),
        prevent_initial_call=True,
    )
    def act(sent: Any, search: str | None, theme: str, held: Any, sight: Any) -> tuple[Any, Any, str, Component | None]:
        shown, reply = Shown(**held or {}), {"at": time.time()}
        # A click belongs to what is on screen, so from here on the URL names the default task and stage.
        before = Selection.parse(shown.search if shown.asked == Selection.parse(search).search else search)
        step = Step(_viewer(), caches, before)
        try:
            handle(Event.model_validate(sent), step)
        except KdriftError as error:
            return reply, time.time(), str(error), None
        except ValidationError as error:
            return reply, time.time(), f"{first_problem(error)}.", None
        if step.selection == before:
            return reply, time.time(), "", step.secret
        # Read as its address would be, so that a click and a link give the same screen.
        after = Selection.parse(step.selection.search)
        screen = Screen(_viewer(), caches, after, THEMES.get(theme, LIGHT), shown, Viewport(**sight or {}))
        return reply | {"answer": _answer(screen)}, no_update, "", None

    @dash.callback(
        Output("answer", "data"),
        Output("poll", "max_intervals"),
        Output("watchdog", "disabled"),
        Input("url", "search"),
        Input("theme", "data"),
        Input("poll", "n_intervals"),
        State("shown", "data"),
        State("sight", "data"),
        Input("nudge", "data"),
        Input("watchdog", "n_intervals"),
    )
    def show(search: str | None, theme: str, polls: int, held: Any, sight: Any, *_: Any) -> list[Any]:
        selection, before = Selection.parse(search), Shown(**held or {})
        first = before.asked != selection.search or ctx.triggered_id == "theme"
        in_sight = Viewport(**sight or {}) if first else Viewport()
        screen = Screen(_viewer(), caches, selection, THEMES.get(theme, LIGHT), before, in_sight)
        # Each answer allows one more poll, so a slow answer is never overtaken by the next.
        return [_answer(screen), polls + screen.active, not screen.active]
