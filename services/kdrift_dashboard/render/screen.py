"""Works out what the page should hold, and which parts of it differ from what it holds now."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dash.development.base_component import Component
from pydantic import BaseModel

from kdrift_core.catalog import ANALYSES
from kdrift_core.client import Client
from kdrift_core.errors import KdriftError, ServerError
from kdrift_core.protocol.schemas import Job
from kdrift_dashboard.compare import page as compare
from kdrift_dashboard.compare.compared_runs import ComparedRuns
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.data.source import ApiSource, Caches, OutdatedError
from kdrift_dashboard.data.viewer import Viewer
from kdrift_dashboard.pages import frame, panel
from kdrift_dashboard.pages.account import account_page
from kdrift_dashboard.pages.queue import queue_page
from kdrift_dashboard.pages.run_labels import as_typed, labels, labels_form
from kdrift_dashboard.pages.run_list import CHOOSER_SIZE, fetch_page, filters_of, list_tools, run_chooser, run_list
from kdrift_dashboard.registry import VIEWS
from kdrift_dashboard.render.viewport import Viewport
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.theme import Theme
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import action, choice, job_status, link

FOCUS = ("measure", "panel", "params")
"""With the run, task and stage, these keys decide which jobs are on screen."""


class Shown(BaseModel):
    """What the page holds. The browser keeps it, and sends it with each callback."""

    asked: str = ""
    """The selection in the URL."""
    search: str = ""
    """The same, with its defaults filled in."""
    stamps: dict[str, str] = {}


class Screen:
    """One consistent look at the API. `updates` has the children of the slots that changed and cannot wait."""

    def __init__(
        self, viewer: Viewer, caches: Caches, asked: Selection, theme: Theme, before: Shown, sight: Viewport
    ) -> None:
        self._before, self._user, self._sight = before, viewer.user, sight
        self._waiting: set[str] = set()
        self.shown = Shown(asked=asked.search, search=asked.search)
        self.updates: dict[str, Any] = {}
        self.active = False
        """Whether jobs are under way, so that the page should ask again."""
        try:
            if asked.section == "queue":
                self._show_queue(viewer.client)
            elif asked.section == "account":
                self._show_account(viewer.client, asked)
            elif asked.section == "compare":
                self._show_comparison(ComparedRuns(viewer, caches, asked, theme))
            elif asked.run is None:
                self._show_runs(viewer.client, asked)
            else:
                source = ApiSource(viewer, caches, asked.run)
                self._show_run(source, Scene(source, asked, theme, Selection.parse(before.search)))
        except KdriftError as error:
            self._show_error(error)
        self._set("user", repr(viewer.user), frame.signed_in, viewer.user)
        for slot in before.stamps.keys() - self.shown.stamps.keys():
            self.updates[slot] = []

    def _set(self, slot: str, stamp: str, draw: Callable[..., Any], *arguments: Any) -> None:
        self.shown.stamps[slot] = stamp
        if self._before.stamps.get(slot) != stamp and slot not in self._waiting:
            self.updates[slot] = draw(*arguments)

    def _show_runs(self, client: Client, asked: Selection) -> None:
        runs, number = fetch_page(client, asked)
        self.active = any(run.jobs.active for run in runs.items)
        self._set("lead", _digest(filters_of(asked)), list_tools, asked, self._user)
        self._set("page", _digest(runs, number, asked), run_list, runs, number, asked)

    def _show_queue(self, client: Client) -> None:
        queue = client.queue()
        self.active = queue.jobs.active > 0
        self._set("page", _digest(queue, self._user), queue_page, queue, self._user)

    def _show_account(self, client: Client, asked: Selection) -> None:
        users = client.users() if self._user.role == "admin" else []
        holder = next((user.name for user in users if user.name == asked.user), self._user.name)
        content = self._user, holder, client.tokens(holder), users
        self._set("page", _digest(*content), account_page, *content)

    def _show_frame(self, source: ApiSource, scene: Scene) -> None:
        info, selection, choosing = source.info, scene.selection, scene.selection.form == "runs"
        self._set("context", repr((source.version, selection.task, selection.stage, choosing)), frame.context, scene)
        self._set("status", _digest(info.jobs, info.seconds_left), job_status, info.jobs, info.seconds_left)
        if selection.form == "edit" and self._user.may_change(info.owner):
            self._set("lead", f"edit {info.id}", labels_form, info)
        else:
            self._set("lead", _digest(source.version, as_typed(info), self._user), labels, info, self._user)
        if choosing:

            def chooser() -> Component:
                return run_chooser(source.client.run_page(0, CHOOSER_SIZE, search=selection.find or ""), selection)

            self._set("chooser", _digest(info.id, selection.find), chooser)

    def _show_run(self, source: ApiSource, scene: Scene) -> None:
        self.shown.search, self.active = scene.selection.search, source.info.jobs.active > 0
        self._show_frame(source, scene)
        views = [view for view in VIEWS if panel.on_show(view, scene)]
        self._waiting = self._sight.can_wait(views, self._before.stamps) - {f"panel-{scene.selection.panel}"}
        for view in views:
            with self._apart(view, scene) as slot:
                for address in panel.missing(view, scene):
                    source.request(*address)
                    self.active = True
                self._set(slot, panel.stamp(view, scene), panel.draw, view, scene)
        before = Selection.parse(self._before.search)
        if "context" in self.updates or any(getattr(before, key) != getattr(scene.selection, key) for key in FOCUS):
            in_sight = [view for view in views if view.key == scene.selection.panel] or views
            self._jump_the_queue(source, [job for view in in_sight for job in panel.jobs_of(view, scene)])

    @contextmanager
    def _apart(self, view: View, scene: Scene) -> Iterator[str]:
        """Gives the view's slot. Its fault spares the others, and its stamp matches nothing, so it is tried again."""
        slot = f"panel-{view.key}"
        try:
            yield slot
        except Exception as error:
            self.shown.stamps[slot], self.updates[slot] = "", panel.broken(view, scene, error)
            self.active |= isinstance(error, OutdatedError)

    def _show_comparison(self, lineup: ComparedRuns) -> None:
        if not lineup.runs:
            return self._set("page", _digest("compare", lineup.deleted), compare.nothing_left, lineup)
        chosen, jobs, scene = lineup.selection, compare.all_jobs(lineup), compare.scene_for_frames(lineup)
        self.shown.search, self.active = chosen.search, lineup.request_verdicts() or jobs.active > 0
        versions = [entry.source.version for entry in lineup.runs]
        self._set("context", _digest(versions, chosen.task, chosen.stage), compare.context, lineup)
        self._set("status", _digest(jobs), job_status, jobs, None)
        for aspect in compare.COMPARISON_VIEWS:
            view = aspect.view(lineup)
            with self._apart(view, scene) as slot:
                self._set(slot, _digest(aspect.inputs(lineup)), panel.draw, view, scene)
        if "context" in self.updates or Selection.parse(self._before.search).panel != chosen.panel:
            for entry, job in compare.jobs_most_urgent_last(lineup):
                self._jump_the_queue(entry.source, [job])

    def _jump_the_queue(self, source: ApiSource, jobs: list[Job]) -> None:
        """The latest request is served first, so the slowest analysis is asked for first."""
        on_screen = {job.analysis: job for job in jobs}
        for analysis in reversed(ANALYSES):
            if (job := on_screen.get(analysis)) and job.state == "queued":
                try:
                    source.request(analysis, job.task, job.stage, **job.params)
                except ServerError as error:
                    # A new release would replace the job, which a viewer may not cause. It keeps its place.
                    if error.status != 403:
                        raise

    def _show_error(self, error: KdriftError) -> None:
        self.shown.stamps, self.updates = {}, {}
        if isinstance(error, OutdatedError):
            self.active, state = True, notice("queued", "Updating", str(error))
        elif isinstance(error, ServerError) and error.status in (400, 403, 422, 429):
            state = notice("failed", "The API refused this", str(error), link("All runs", Selection()))
        elif isinstance(error, ServerError) and error.status != 404:
            state = notice("failed", "The API did not answer", str(error), action("Try again", "refresh"))
        else:
            state = notice("empty", "No such run", str(error), choice("All runs", {"run": None}))
        self._set("page", str(error), lambda: state)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
