"""The first page, and the bar's chooser: runs, searched and a page at a time."""

import math

from dash import html
from dash.development.base_component import Component

from kdrift_core.client import Client
from kdrift_core.schemas import Identity, Page, RunInfo
from kdrift_dashboard.forms import search_form
from kdrift_dashboard.selection import RUN_FILTERS, Selection
from kdrift_dashboard.states import notice
from kdrift_dashboard.tables import Column, table, whole
from kdrift_dashboard.widgets import choice, job_status, link, pager, toggle
from kdrift_dashboard.wording import MISSING, count, moment, percent, points, setting

PAGE_SIZE = 25
CHOOSER_SIZE = 10
TAGS_NAMED = 3
FIRST_RUN = "kdrift train sgd --benchmark split-mnist-5k --out runs/sgd\nkdrift upload runs/sgd"


def _filter(key: str, value: str | None, style: str = "word") -> Component | str:
    return choice(value, {key: value}, style, title=f"Only runs with the {key} {value}") if value else MISSING


def _tags(run: RunInfo) -> list[Component | str | None]:
    rest = run.tags[TAGS_NAMED:]
    more = html.Span(f"+{len(rest)}", title="\n".join(rest), className="muted") if rest else None
    return [*(_filter("tag", tag, "chip") for tag in run.tags[:TAGS_NAMED]), more]


COLUMNS: list[Column[RunInfo]] = [
    Column("Run", lambda run: link(run.name, Selection(run=run.id), title=run.name), "clipped"),
    Column("Owner", lambda run: _filter("owner", run.owner)),
    Column("Project", lambda run: _filter("project", run.project)),
    Column("Tags", _tags, "tags"),
    Column("Configuration", lambda run: whole(", ".join(f"{k}={setting(v)}" for k, v in run.config.items())), "rest"),
    Column("Scenario", lambda run: run.scenario),
    Column("Tasks", lambda run: run.tasks, "number"),
    Column("Stages", lambda run: run.stages, "number"),
    Column("Final accuracy", lambda run: percent(run.metrics.get("final_accuracy")), "number"),
    Column("Forgetting", lambda run: points(run.metrics.get("forgetting")), "number"),
    Column("Jobs", lambda run: job_status(run.jobs, run.seconds_left)),
    Column("Updated (UTC)", lambda run: moment(run.updated_at)),
]


def filters_of(selection: Selection) -> dict[str, str]:
    """The selection's filters, under the API's names."""
    return {name: value for key, name in RUN_FILTERS.items() if (value := getattr(selection, key))}


def fetch_page(client: Client, selection: Selection) -> tuple[Page[RunInfo], int]:
    """The chosen page with its number; the last one if there are fewer."""
    filters = filters_of(selection)
    runs = client.run_page(0, PAGE_SIZE, **filters)
    if (number := min(selection.page or 1, math.ceil(runs.total / PAGE_SIZE) or 1)) > 1:
        runs = client.run_page((number - 1) * PAGE_SIZE, PAGE_SIZE, **filters)
    return runs, number


def list_tools(selection: Selection, user: Identity) -> Component:
    """The search, and the filters in force."""
    mine = selection.owner == user.name
    chips = [
        toggle(f"{key}: {value} ×", {key: None}, "chip", True, title="Remove this filter")
        for key in ("owner", "project", "tag")
        if (value := getattr(selection, key))
    ]
    own = toggle("Mine", {"owner": None if mine else user.name}, "button", mine)
    return html.Div([html.H1("Runs"), search_form(selection.find), own, *chips], className="list-tools")


def run_list(runs: Page[RunInfo], number: int, selection: Selection) -> Component:
    """A table of runs, or the commands that make the first."""
    if not runs.total and filters_of(selection):
        return notice("empty", "No run matches", None, choice("Show all runs", dict.fromkeys(RUN_FILTERS)))
    if not runs.total:
        return notice("empty", "No runs yet", "Train one and upload it:", html.Pre(html.Code(FIRST_RUN)))
    tally = html.Span(f"{count(runs.total, 'run')}, newest first", className="muted")
    head = html.Header([tally, pager(number, math.ceil(runs.total / PAGE_SIZE))])
    return html.Section([head, table(COLUMNS, runs.items)], className="sheet runs")


def run_chooser(runs: Page[RunInfo], selection: Selection) -> Component:
    """The newest matches, under the run's name in the bar."""
    entries = [
        link(
            [html.Strong(run.name), html.Span(" · ".join(filter(None, [run.owner, run.project])), className="muted")],
            Selection(run=run.id),
            className="entry chosen" if run.id == selection.run else "entry",
            title=run.name,
        )
        for run in runs.items
    ]
    rest = link(f"List {count(runs.total, 'run')}", Selection(find=selection.find)) if entries else "No run matches"
    return html.Div([search_form(selection.find, autoFocus=True), *entries, html.Footer(rest)], className="chooser")
