"""Every task's loss and cause at its worst stage, the most forgotten first."""

from dash import html
from dash.development.base_component import Component

from kdrift_core.catalog import RecoveryOptions
from kdrift_core.findings.verdict import Verdict, verdict, worst_stages
from kdrift_core.protocol.schemas import Job
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.recovery import RECOVERY
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import no_forgetting_yet, notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import sends, swatch
from kdrift_dashboard.wording import points

DEFAULTS = RecoveryOptions().model_dump()


def _worst(scene: Scene) -> dict[tuple[int, int], Job | None]:
    """Each task and its worst stage, with the job of its `recovery`."""
    performance = scene.optional(PERFORMANCE)
    return {
        (task, stage): scene.source.job(RECOVERY, scene.ended[task], scene.stage_names[stage])
        for task, stage in (worst_stages(scene.manifest, performance) if performance else [])
    }


def watches(scene: Scene) -> list[Job | None]:
    """Each task's `recovery`."""
    return list(_worst(scene).values())


def draw(scene: Scene) -> list[Component | None]:
    """One row for each task that has a later stage."""
    performance, found, rows = scene.result(PERFORMANCE), [], []
    for (task, stage), job in _worst(scene).items():
        found.append(verdict(scene.manifest, performance, task, stage, scene.result_of(RECOVERY, job), None))
        rows.append(_row(scene, task, found[-1], job))
    head = [
        html.Th("Task"),
        html.Th("Worst at"),
        html.Th("Lost", className="number"),
        html.Th("Cause", className="cause"),
    ]
    table = html.Div(html.Table([html.Thead(html.Tr(head)), html.Tbody(rows)]), className="scroll listing")
    if performance["diverged"].any():
        return [notice("inapplicable", "Training diverged", "What was lost there cannot be measured."), table]
    if all(one.is_good_news or one.after >= one.before for one in found):
        noise = any(one.after < one.before for one in found)
        detail = "No loss beyond sampling noise." if noise else "No task lost accuracy."
        return [notice("good", "Nothing forgotten", detail), table]
    return [table]


def _row(scene: Scene, task: int, found: Verdict, job: Job | None) -> Component:
    cause, changes = found.title or _pending(job), {"task": found.task, "stage": found.stage}
    style = "muted" if found.cause is None else "fine" * found.is_good_news
    chosen = found.task == scene.selection.task
    content: Component | str = cause
    if job is None and not found.title and scene.source.may_request:
        event = sends(kind="compute", target="recovery", changes=changes, params=DEFAULTS)
        content = html.Button("Find the cause", className="inline", tabIndex=0 if chosen else -1, **event)
    cells = [
        html.Td([swatch(scene.task_colour(task)), found.task], className="name", title=found.task),
        html.Td(found.stage, className="name", title=found.stage),
        html.Td(points(found.before - found.after), className="number"),
        html.Td(content, className=f"cause {style}", title=cause),
    ]
    return html.Tr(cells, className="chosen" if chosen else "", **sends(kind="choose", changes=changes))


def _pending(job: Job | None) -> str:
    if job is None:
        return "Not computed"
    return "Not applicable" if job.state == "succeeded" else job.state.capitalize()


VIEW = View(
    key="causes",
    letter="",
    title="All tasks",
    hint="Each at its worst stage, the most forgotten first.",
    usage="Click one.",
    draw=draw,
    size=(5, 260),
    needs=(PERFORMANCE,),
    watches=watches,
    follows=("task",),
    instead=no_forgetting_yet,
)
