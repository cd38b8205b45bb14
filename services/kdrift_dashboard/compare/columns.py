"""Lays out experiments side by side, and gives the notices for runs that have nothing to show."""

import math
from collections.abc import Callable, Iterable

from dash import html
from dash.development.base_component import Component

from kdrift_dashboard.compare.compared_runs import ComparedRuns
from kdrift_dashboard.compare.seed_groups import ComparedRun, SeedGroup
from kdrift_dashboard.states import compute, job_notice, no_later_stage, notice
from kdrift_dashboard.widgets import caption, link, swatch, toggle
from kdrift_dashboard.wording import count, shorten

MAX_COLUMNS = 4


def coloured_label(group: SeedGroup) -> Component:
    """An experiment's label, after a dot of its colour."""
    return html.Span([swatch(group.colour), group.label], title=group.label, className="who")


def side_by_side(
    compared: ComparedRuns, draw: Callable[[SeedGroup], list[Component | None]], style: str = ""
) -> Component:
    """A column for each experiment. More than `MAX_COLUMNS` are spread evenly over several rows."""
    columns = [
        html.Div([_heading(compared, group), html.Div(draw(group), className="side-body")], className="side")
        for group in compared.groups
    ]
    rows = math.ceil(len(columns) / MAX_COLUMNS)
    return html.Div(columns, className=f"sides {style}", style={"--across": math.ceil(len(columns) / rows)})


def _heading(compared: ComparedRuns, group: SeedGroup) -> Component:
    """A link to the shown run, and buttons that choose another seed to show."""
    seed_buttons = []
    if len(group.runs) > 1:
        shown_elsewhere = [other.shown.id for other in compared.groups if other is not group and len(other.runs) > 1]
        seed_buttons = [
            toggle(run.seed_label, {"seeds": ",".join([*shown_elsewhere, run.id])}, "chip", run is group.shown)
            for run in group.runs
        ]
    name = link(coloured_label(group), group.shown.page(), title=f"Open {group.shown.label}")
    return html.Header([html.H3(name), html.Div(seed_buttons, className="chips")], style={"borderColor": group.colour})


def curves_caption(compared: ComparedRuns, *notes: str | None) -> Component:
    """The caption under figures of curves. It explains the bands, if any experiment has several seeds."""
    has_bands = any(len(group.runs) > 1 for group in compared.groups)
    return caption("Bands: ± 1 standard deviation over seeds" if has_bands else None, *notes)


def missing_task(compared: ComparedRuns, run: ComparedRun) -> Component | None:
    """A notice if this run does not have the chosen task."""
    if run.scene.selection.task is not None:
        return None
    detail = f"This run has ended {count(len(run.scene.ended), 'task')}, and none has this name."
    return notice("inapplicable", f"No task {compared.selection.task}", detail)


def missing_stage(compared: ComparedRuns, run: ComparedRun) -> Component | None:
    """A notice if this run does not have the chosen task, or the chosen stage."""
    if run.scene.selection.task is None:
        return missing_task(compared, run)
    if run.scene.selection.stage is not None:
        return None
    stages = run.scene.stages_on_offer
    detail = f"In this run, the stages of {compared.selection.task} go from {stages[0]} to {stages[-1]}."
    return notice("inapplicable", f"No stage {compared.selection.stage}", detail)


def missing_later_stage(compared: ComparedRuns, run: ComparedRun) -> Component | None:
    """A notice if this run does not have the chosen task, or has no stage after it."""
    if run.scene.selection.task is None:
        return missing_task(compared, run)
    return no_later_stage(run.scene)


def no_later_stage_in_any_run(compared: ComparedRuns) -> Component | None:
    """A notice if no run has a stage after the chosen task."""
    scenes = [run.scene for run in compared.runs if run.scene.selection.task]
    return no_later_stage(max(scenes, key=lambda scene: len(scene.stages)))


def missing_results(compared: ComparedRuns, analysis: str, runs: Iterable[ComparedRun]) -> list[Component | None]:
    """A notice for each of these runs whose result is missing. Runs that have no job share one notice and button."""
    without_job = compared.lacking(analysis)
    applicable = [run for run in runs if run.scene.address(analysis)]
    notices: list[Component | None] = []
    if any(run in without_job for run in applicable):
        button = compute(without_job[0].scene, "Compute", analysis, primary=True)
        names = "; ".join(run.label for run in without_job)
        notices.append(notice("absent", f"Not computed for {count(len(without_job), 'run')}", names, button))
    notices += [job_notice(run.scene, analysis, shorten(run.label, 60)) for run in applicable if run not in without_job]
    return notices
