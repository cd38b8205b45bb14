"""The page: one slim bar above the list of runs, a run's panels, the queue or the account."""

from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from kdrift_core.protocol.schemas import Identity
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.pages.panel import shell
from kdrift_dashboard.registry import PANELS
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.widgets import link, menu, sends, toggle

POLL_MILLISECONDS = 1000
WATCHDOG_MILLISECONDS = 10_000
"""Polls follow answers. While jobs are active, this starts them again after an answer was lost."""
KEYS = {
    ("T", "Shift T"): "Next or previous task",
    ("S", "Shift S"): "Next or previous stage",
    ("L", "Shift L"): "Next or previous layer",
    ("F", "Shift F"): "Next or previous filter",
    ("P", "Shift P"): "Next or previous page",
    ("V", "Shift V"): "Next or previous view",
    ("Tab", "Shift Tab"): "Next or previous control",
    ("↓", "↑"): "Move within a list",
    ("Enter",): "Choose what has the focus",
    ("Esc",): "Restore a maximised panel",
    ("D",): "Light or dark",
    ("?",): "These keys",
}
"""Those of assets/keys.js."""


def layout() -> Component:
    """The page before anything is loaded."""
    sign_out = html.Button("Sign out", id="sign-out", className="button quiet")
    bar = [
        dcc.Link("KnowledgeDrift", href="/", className="brand"),
        html.Div(id="context"),
        html.Div(id="chooser"),
        html.Button(id="status", title="Check for new stages and jobs", **sends(kind="refresh")),
        link("Runs", Selection(), className="place"),
        link("Queue", Selection(section="queue"), className="place"),
        html.Button("Copy link", id="copy-link", className="button"),
        theme_switch(),
        html.Button(id="show-keys", className="icon keyboard", title="Keys"),
        link(html.Span(id="user"), Selection(section="account"), className="place", title="Your account"),
        html.Form(sign_out, action="/logout", method="post"),
    ]
    grid = html.Div([shell(view) for view in PANELS], id="grid")
    busy: dict[str, Any] = {"aria-busy": "true"}
    answers = [html.Button("No", id="no", className="button"), html.Button("Yes", id="yes", className="button danger")]
    return html.Div(
        [
            dcc.Location(id="url", refresh=False),
            dcc.Interval(id="poll", interval=POLL_MILLISECONDS, n_intervals=0, max_intervals=0),
            dcc.Interval(id="watchdog", interval=WATCHDOG_MILLISECONDS, disabled=True),
            *(dcc.Store(id=name) for name in ("theme", "event", "nudge", "answer", "reply", "shown", "sight")),
            html.Nav(bar, className="bar"),
            html.Div(id="problem", role="alert"),
            html.Main([*(html.Div(id=name) for name in ("secret", "lead", "page")), grid], **busy),
            html.Dialog([html.P(id="question"), html.Div(answers, className="buttons")], id="confirm"),
            _keys(),
        ]
    )


def theme_switch() -> Component:
    """The button of assets/theme.js."""
    return html.Button(id="switch-theme", className="icon contrast", title="Switch between light and dark")


def _keys() -> Component:
    rows = [part for keys, effect in KEYS.items() for part in (html.Dt(list(map(html.Kbd, keys))), html.Dd(effect))]
    close = html.Form(html.Button("Close", className="button"), method="dialog", className="buttons")
    return html.Dialog([html.H2("Keys"), html.Dl(rows), close], id="keys")


def signed_in(user: Identity) -> list[Component]:
    """The bar's user and role."""
    return [html.Strong(user.name), *([html.Span(user.role, className="tag")] if user.role != user.name else [])]


def context(scene: Scene) -> list[Component]:
    """The bar's run, task and stage."""
    name, choosing = scene.source.name, scene.selection.form == "runs"
    return [
        html.H1(toggle(name, {"form": None if choosing else "runs"}, "run-name", choosing, title=name)),
        menu("task", scene.ended if scene.selection.task else [], scene.selection.task),
        menu("stage", scene.stages_on_offer if scene.selection.stage else [], scene.selection.stage),
    ]
