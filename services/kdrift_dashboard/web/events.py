"""What the viewer does. A change is made with the viewer's own session, so the API decides who may make it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dash.development.base_component import Component
from pydantic import BaseModel

from kdrift_core.catalog import ANALYSES
from kdrift_core.client import Client
from kdrift_core.errors import UsageError
from kdrift_core.protocol.schemas import RoleChange, RunChange, TokenRequest
from kdrift_dashboard.compare import curves
from kdrift_dashboard.compare.compared_runs import ComparedRuns
from kdrift_dashboard.data.parameters import changed, chosen_for
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.data.source import ApiSource, Caches
from kdrift_dashboard.data.viewer import Viewer
from kdrift_dashboard.pages.account import new_token
from kdrift_dashboard.pages.run_labels import edited
from kdrift_dashboard.pages.run_list import with_tick
from kdrift_dashboard.registry import VIEWS
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import LIGHT
from kdrift_dashboard.view import Changes, Point, View


class Event(BaseModel):
    """As assets/events.js sends it."""

    kind: str
    """A key of `HANDLERS`."""
    changes: Changes = {}
    target: str = ""
    """The view, analysis, job, run or user that it is about."""
    params: dict[str, Any] = {}
    """Of the analysis to compute, or the labels before an edit."""
    fields: dict[str, str] = {}
    """What a form holds."""
    points: list[Point] = []


@dataclass
class Step:
    """One event's way from the selection before it to the one after."""

    viewer: Viewer
    caches: Caches
    selection: Selection
    secret: Component | None = None
    """To be shown once, and kept nowhere."""

    @property
    def client(self) -> Client:
        """The viewer's."""
        return self.viewer.client

    @cached_property
    def scene(self) -> Scene:
        """The run on screen."""
        return Scene(
            ApiSource(self.viewer, self.caches, self.selection.run or ""), self.selection, LIGHT, self.selection
        )

    def choose(self, **changes: Any) -> None:
        """Change the selection."""
        self.selection = self.selection.choose(**changes)

    def request(self, analysis: str, **params: Any) -> None:
        """Ask for an analysis of what is on screen, with the chosen parameters."""
        if analysis not in ANALYSES:
            raise UsageError(f"There is no analysis {analysis!r}. Reload the page.")
        if self.selection.section == "compare":
            ComparedRuns(self.viewer, self.caches, self.selection, LIGHT).request(analysis)
            return
        params = chosen_for(analysis, self.selection.params) | params
        self.client.request(self.selection.run or "", analysis, *self.scene.address(analysis) or (), **params)


def handle(event: Event, step: Step) -> None:
    """Carry out an event. Raises `KdriftError`, or `ValidationError` for what was typed."""
    if event.kind not in HANDLERS:
        raise UsageError(f"There is no action {event.kind!r}. Reload the page.")
    HANDLERS[event.kind](event, step)


def _view(key: str) -> View:
    if view := next((view for view in VIEWS if view.key == key), None):
        return view
    raise UsageError(f"There is no view {key!r}. Reload the page.")


def _pick(event: Event, step: Step) -> None:
    if step.selection.section == "compare":
        step.choose(**curves.pick(event.points))
    elif pick := _view(event.target).pick:
        step.choose(**pick(step.scene, event.points))


def _compute(event: Event, step: Step) -> None:
    step.choose(**event.changes)
    step.request(event.target, **event.params)


def _rerun(event: Event, step: Step) -> None:
    view = _view(event.target)
    step.choose(params=changed(step.selection.params, event.fields), form=None)
    for analysis in view.analyses:
        if analysis in view.needs or chosen_for(analysis, step.selection.params):
            step.request(analysis)


def _edit(event: Event, step: Step) -> None:
    change = RunChange.model_validate(edited(event.params, event.fields))
    step.client.edit(event.target, **change.model_dump(exclude_unset=True))
    step.choose(form=None)


def _delete(event: Event, step: Step) -> None:
    step.client.delete(event.target)
    step.choose(run=None)


def _create_token(event: Event, step: Step) -> None:
    name = _typed_name(event)
    step.secret = new_token(event.target, name, step.client.create_token(event.target, name))


def _add_user(event: Event, step: Step) -> None:
    name = _typed_name(event)
    if any(user.name == name for user in step.client.users()):
        raise UsageError(f"There is a user named {name}. Change their role in the list, or choose another name.")
    step.client.set_user(name, RoleChange.model_validate(event.fields).role)
    step.choose(user=name)


def _remove_user(event: Event, step: Step) -> None:
    step.client.remove_user(event.target)
    step.choose(user=None)


def _typed_name(event: Event) -> str:
    try:
        return TokenRequest(name=event.fields.get("name", "").strip()).name
    except ValueError:
        raise UsageError("A name has up to 64 letters, digits and . _ @ -, and no spaces.") from None


HANDLERS: dict[str, Callable[[Event, Step], object]] = {
    "refresh": lambda event, step: None,
    "choose": lambda event, step: step.choose(**event.changes | event.fields),
    "pick": _pick,
    "tick": lambda event, step: step.choose(runs=with_tick(step.selection, event.target)),
    "compute": _compute,
    "rerun": _rerun,
    "cancel": lambda event, step: step.client.cancel(event.target),
    "retry": lambda event, step: step.client.retry(event.target),
    "edit": _edit,
    "delete": _delete,
    "create_token": _create_token,
    "revoke_token": lambda event, step: step.client.revoke_token(event.target, _typed_name(event)),
    "add_user": _add_user,
    "set_role": lambda event, step: step.client.set_user(event.target, RoleChange.model_validate(event.fields).role),
    "remove_user": _remove_user,
}
