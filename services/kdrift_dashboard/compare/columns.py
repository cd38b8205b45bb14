"""Experiments side by side, and what stands in for a run that has nothing to show."""

from collections.abc import Callable, Iterable
from typing import Any

from dash import html
from dash.development.base_component import Component

from kdrift_dashboard.compare.compared_runs import ComparedRun, ComparedRuns, SeedGroup
from kdrift_dashboard.states import compute, job_notice, no_later_stage, notice
from kdrift_dashboard.widgets import caption, link, swatch, toggle
from kdrift_dashboard.wording import count, shorten

MOST_ACROSS = 4


def named(who: ComparedRun | SeedGroup) -> Component:
    """A run or an experiment, with its colour."""
    return html.Span([swatch(who.colour), who.label], title=who.label, className="who")


def small_print(lineup: ComparedRuns, *notes: str | None) -> Component:
    """What to know about the lines."""
    bands = any(len(group.runs) > 1 for group in lineup.groups)
    return caption("Bands: ± 1 standard deviation over seeds" if bands else None, *notes)


def side_by_side(lineup: ComparedRuns, draw: Callable[[SeedGroup], list[Any]], style: str = "") -> Component:
    """A column for each experiment, under its name and the choice of the seed on show."""
    rows = -(-len(lineup.groups) // MOST_ACROSS)
    cells = [
        html.Div([_heading(lineup, group), html.Div(draw(group), className="side-body")], className="side")
        for group in lineup.groups
    ]
    return html.Div(cells, className=f"sides {style}", style={"--across": -(-len(cells) // rows)})


def _heading(lineup: ComparedRuns, group: SeedGroup) -> Component:
    others = [other.shown.id for other in lineup.groups if other is not group and len(other.runs) > 1]
    seeds = [
        toggle(entry.seed, {"seeds": ",".join([*others, entry.id])}, "chip", entry is group.shown)
        for entry in group.runs
        if len(group.runs) > 1
    ]
    name = link(named(group), group.shown.page(), title=f"Open {group.shown.label}")
    return html.Header([html.H3(name), html.Div(seeds, className="chips")], style={"borderColor": group.colour})


def mismatch(lineup: ComparedRuns, entry: ComparedRun, *, stage: bool = False) -> Component | None:
    """The state of a run that lacks the chosen task, or with `stage` the chosen stage."""
    chosen, scene = lineup.selection, entry.scene
    if scene.selection.task is None:
        detail = f"It has ended {count(len(scene.ended), 'task')}, and none of this name."
        return notice("inapplicable", f"No task {chosen.task}", detail)
    if stage and scene.selection.stage is None:
        offer = scene.stages_on_offer
        detail = f"Its stages of {chosen.task} run from {offer[0]} to {offer[-1]}."
        return notice("inapplicable", f"No stage {chosen.stage}", detail)
    return None


def awaited(lineup: ComparedRuns, analysis: str, entries: Iterable[ComparedRun]) -> list[Component | None]:
    """A line for each of these runs whose result is missing. One button computes all that have no job."""
    lacking, lines = lineup.lacking(analysis), []
    asked = [entry for entry in entries if entry.scene.address(analysis)]
    if any(entry in lacking for entry in asked):
        button = compute(lacking[0].scene, "Compute", analysis, primary=True)
        names = "; ".join(entry.label for entry in lacking)
        lines.append(notice("absent", f"Not computed for {count(len(lacking), 'run')}", names, button))
    return lines + [job_notice(e.scene, analysis, shorten(e.label, 60)) for e in asked if e not in lacking]


def last_in_all(lineup: ComparedRuns) -> Component | None:
    """The state of a task that no run has gone on from."""
    scenes = [entry.scene for entry in lineup.runs if entry.scene.selection.task]
    return no_later_stage(max(scenes, key=lambda scene: len(scene.stages)))


def hidden_seeds(lineup: ComparedRuns) -> list[ComparedRun]:
    """The runs that have no column of their own to show their state in."""
    return [entry for group in lineup.groups for entry in group.runs if entry is not group.shown]
