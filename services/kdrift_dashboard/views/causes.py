"""Every task's loss and cause at its worst stage, the most forgotten first."""

from dash import html
from dash.development.base_component import Component

from kdrift_core.schemas import Job
from kdrift_core.verdict import Verdict, verdict, worst_stages
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import no_forgetting_yet, notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import sends, swatch
from kdrift_dashboard.wording import points


def _worst(scene: Scene) -> list[Scene]:
    performance = scene.optional("performance")
    return [scene.at(*pair, params=()) for pair in worst_stages(scene.manifest, performance)] if performance else []


def watches(scene: Scene) -> list[Job | None]:
    """Each task's `recovery`."""
    return [worst.job("recovery") for worst in _worst(scene)]


def draw(scene: Scene) -> list[Component | None]:
    """One row for each task that has a later stage."""
    performance, scenes = scene.result("performance"), _worst(scene)
    found = [verdict(scene.manifest, performance, s.task, s.stage or 0, s.optional("recovery"), None) for s in scenes]
    rows = [_row(worst, one, one.task == scene.selection.task) for worst, one in zip(scenes, found, strict=True)]
    head = [
        html.Th("Task"),
        html.Th("Worst at"),
        html.Th("Lost", className="number"),
        html.Th("Cause", className="cause"),
    ]
    table = html.Div(html.Table([html.Thead(html.Tr(head)), html.Tbody(rows)]), className="scroll listing")
    if performance["diverged"].any():
        return [notice("inapplicable", "Training diverged", "What was lost there cannot be measured."), table]
    if all(one.cause == "none" or one.after >= one.before for one in found):
        noise = any(one.after < one.before for one in found)
        detail = "No loss beyond sampling noise." if noise else "No task lost accuracy."
        return [notice("good", "Nothing forgotten", detail), table]
    return [table]


def _row(worst: Scene, found: Verdict, chosen: bool) -> Component:
    cause = found.title or _pending(worst.job("recovery"))
    style = {None: "muted", "none": "fine"}.get(found.cause, "")
    cells = [
        html.Td([swatch(worst.task_colour(worst.task)), found.task], className="name", title=found.task),
        html.Td(found.stage, className="name", title=found.stage),
        html.Td(points(found.before - found.after), className="number"),
        html.Td(cause, className=f"cause {style}", title=cause),
    ]
    event = sends(kind="choose", changes={"task": found.task, "stage": found.stage})
    return html.Tr(cells, className="chosen" if chosen else "", **event)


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
    needs=("performance",),
    watches=watches,
    follows=("task",),
    instead=no_forgetting_yet,
)
