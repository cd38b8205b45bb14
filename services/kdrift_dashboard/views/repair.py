"""The repaired checkpoint: what it does to each task, and its files."""

from dash import html
from dash.development.base_component import Component

from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.repair import CHECKPOINT, REPAIR
from kdrift_dashboard.data.download_links import download_url
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import compute, no_forgetting_yet, notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import caption, swatch
from kdrift_dashboard.wording import number, percent


def instead(scene: Scene) -> Component | None:
    """A repair is searched for only on request."""
    if (state := no_forgetting_yet(scene)) is not None or scene.job(REPAIR):
        return state
    performance = scene.optional(PERFORMANCE)
    if performance is not None and (performance["drop"][-1, : len(scene.ended)] <= 0).all():
        return notice("good", "Nothing to repair", f"At {scene.stage_names[-1]}, no task has lost accuracy.")
    detail = f"Take filters of {scene.stage_names[-1]} back from earlier stages, where that helps all tasks on average."
    return notice("absent", "Not computed", detail, compute(scene, "Find a repair", "repair", primary=True))


def draw(scene: Scene) -> list[Component | None]:
    """Each task before and after, above the downloads."""
    repair, chosen = scene.result(REPAIR), scene.selection
    if not repair["helps"]:
        return [notice("empty", "Nothing helps", "No filters were found that raise training accuracy beyond noise.")]
    before, after = repair["before"], repair["after"]
    head = html.Tr([html.Th("Task"), *(html.Th(name, className="number") for name in ("Before", "After", "Change"))])
    rows = [
        _row([swatch(scene.task_colour(task)), record.name], before[task], after[task])
        for task, record in enumerate(scene.manifest.tasks[: len(before)])
    ]
    table = html.Table([html.Thead(head), html.Tbody(rows), html.Tfoot(_row(["Mean"], before.mean(), after.mean()))])
    links = [
        html.A("Download checkpoint", href=download_url(chosen, CHECKPOINT), download="", className="button primary")
    ]
    links += [
        html.A(f"Head of {name}", href=download_url(chosen, f"head.{task}"), download="", className="button")
        for task, name in enumerate(scene.ended)
        if f"head.{task}" in repair
    ]
    restored = f"{(repair['source'] >= 0).sum():,} of {len(repair['source']):,} filters and head rows restored"
    return [
        html.Div(table, className="scroll listing"),
        html.Div(links, className="chips downloads"),
        caption(f"{restored} in {scene.stage_names[-1]}", "safetensors, with your own keys"),
    ]


def _row(name: list[Component | str], before: float, after: float) -> Component:
    style = "harm" if after < before else "gain" if after > before else ""
    accuracies = (html.Td(percent(value), className="number") for value in (before, after))
    change = html.Td(number(100 * (after - before), "+.1f", " pp"), className=f"number {style}")
    return html.Tr([html.Td(name, className="name"), *accuracies, change])


VIEW = View(
    key="repair",
    letter="",
    title="Repair",
    hint="Chosen on training samples; the table is test accuracy.",
    draw=draw,
    size=(4, 340),
    needs=(REPAIR,),
    watches=lambda scene: [scene.job(PERFORMANCE)],
    instead=instead,
)
