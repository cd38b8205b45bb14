"""The one wrapper around every view: its frame, its states, and whether it must be drawn again."""

import hashlib
import logging
from typing import Any

from dash import html
from dash.development.base_component import Component

from kdrift_core.errors import KdriftError
from kdrift_core.protocol.schemas import Job
from kdrift_dashboard.data.selection import MEASURES
from kdrift_dashboard.data.source import Address, OutdatedError
from kdrift_dashboard.pages.rerun import is_open, rerun_button, rerun_form, tuned
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import job_notice, notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import action, choice, toggle
from kdrift_dashboard.wording import time_left

log = logging.getLogger(__name__)
SUBJECT_KEYS = {"run": (), "task": ("task",), "stage": ("task", "stage")}


def shell(view: View, content: list[Component] | None = None) -> Component:
    """The panel, which holds its place in the grid while its content comes and goes."""
    columns, height = view.size
    attributes: dict[str, Any] = {"data-view": view.key, "aria-label": view.title}
    return html.Section(
        content,
        id=f"panel-{view.key}",
        className="panel",
        style={"--columns": columns, "--height": f"{height}px"},
        **attributes,
    )


def on_show(view: View, scene: Scene) -> bool:
    """False for a view of filters while another has its place, and for a view of what the run does not record."""
    if not view.applies(scene.manifest):
        return False
    return view.key not in MEASURES or view.key == (scene.selection.measure or next(iter(MEASURES)))


def jobs_of(view: View, scene: Scene) -> list[Job]:
    """The jobs that a panel shows or waits for."""
    analyses = ("performance",) if None in _subject(view, scene) else view.analyses
    return [job for job in map(scene.job, analyses) if job]


def missing(view: View, scene: Scene) -> list[Address]:
    """What a panel asks for, and has no job yet. Nothing for someone who may not ask."""
    asked = [] if None in _subject(view, scene) or not scene.source.may_request else view.asks(scene)
    return [(name, *address) for name, where in asked if not where.job(name) and (address := where.address(name))]


def stamp(view: View, scene: Scene) -> str:
    """Changes whenever the panel's content would. A panel that is left alone keeps its hover and lasso."""
    shown = jobs_of(view, scene)
    if None not in _subject(view, scene):
        shown += filter(None, [*view.watches(scene), *(where.job(name) for name, where in view.asks(scene))])
    parts: list[object] = [
        scene.source.version,
        scene.source.may_request,
        _subject(view, scene),
        _maximised(view, scene),
    ]
    parts.append(scene.selection.params if tuned(view, scene) or is_open(view, scene) else ())
    # An open form holds what is being typed, which no progress of a job may wipe.
    if not is_open(view, scene):
        parts += [scene.theme, [getattr(scene.selection, key) for key in view.follows]]
        parts += [
            (job.id, job.key, job.state, job.attempt, round(scene.source.progress(job), 2), time_left(job.seconds_left))
            for job in shown
        ]
        parts += map(scene.source.may_steer, shown)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def draw(view: View, scene: Scene, *, controls: bool = True) -> list[Component]:
    """The view, or the state that stands in for it. A report's panels have no `controls`."""
    state = _state(view, scene)
    return _framed(view, scene, view.draw(scene) if state is None else [state], controls)


def broken(view: View, scene: Scene, error: Exception) -> list[Component]:
    """What a panel holds when `draw` raised."""
    cause = str(error)
    if isinstance(error, OutdatedError):
        return _framed(view, scene, [notice("queued", "Updating", cause)])
    if not isinstance(error, KdriftError):
        log.error("The view %s failed on %s", view.key, scene.selection.search, exc_info=error)
        cause = f"Drawing it raised {type(error).__name__}. The dashboard's log has the traceback."
    return _framed(view, scene, [notice("failed", "Cannot be shown", cause, action("Try again", "refresh"))])


def _framed(view: View, scene: Scene, body: list[Component | None], controls: bool = True) -> list[Component]:
    hint = f"{view.hint} {view.usage}".strip() if controls else view.hint
    head = [
        html.Span(view.letter, className="letter"),
        html.H2(view.title),
        html.Span(" at ".join(filter(None, _subject(view, scene))), className="subject"),
        html.Div(_controls(view, scene) if controls else [], className="controls"),
        html.P(hint, className="hint", title=hint),
    ]
    return [html.Header(head), html.Div(body, className="body")]


def _controls(view: View, scene: Scene) -> list[Component | None]:
    maximised = _maximised(view, scene)
    label = "Restore" if maximised else "Maximise"
    switch = [
        toggle(title, {"measure": key} | ({"panel": key} if maximised else {}), "button", key == view.key)
        for key, title in MEASURES.items()
        if view.key in MEASURES
    ]
    named: dict[str, Any] = {"aria-label": f"{label} {view.title}"}
    rerun = None if None in _subject(view, scene) else rerun_button(view, scene)
    return [
        *switch,
        rerun,
        choice("", {"panel": None if maximised else view.key}, f"icon {label.lower()}", title=label, **named),
    ]


def _state(view: View, scene: Scene) -> Component | None:
    if view.about != "run" and not scene.ended:
        return notice("empty", "No task has ended yet", "This view starts from the stage that ends a task.")
    if None in _subject(view, scene):
        return notice("queued", "Waiting for the overview", "It tells which task and stage forgot the most.")
    if is_open(view, scene):
        return rerun_form(view, scene)
    states = (view.instead(scene), *(job_notice(scene, analysis) for analysis in view.needs))
    return next((state for state in states if state is not None), None)


def _subject(view: View, scene: Scene) -> list[str | None]:
    return [getattr(scene.selection, key) for key in SUBJECT_KEYS[view.about]]


def _maximised(view: View, scene: Scene) -> bool:
    return scene.selection.panel == view.key
