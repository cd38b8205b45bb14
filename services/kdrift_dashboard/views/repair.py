"""The repaired checkpoint: how it changes each task's accuracy, and links to download it."""

from dash import html
from dash.development.base_component import Component

from kdrift_core.results.predictions import PERFORMANCE
from kdrift_core.results.repair import CHECKPOINT, REPAIR, Repair, head_key
from kdrift_dashboard.data.download_links import download_url
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import compute, no_forgetting_yet, notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import caption, swatch
from kdrift_dashboard.wording import number, percent


def instead(scene: Scene) -> Component | None:
    """A repair is computed only on request. Until then the panel offers one, if any task has lost accuracy."""
    state = no_forgetting_yet(scene)
    if state is not None or scene.job(REPAIR):
        return state
    last_stage = scene.stage_names[-1]
    performance = scene.optional(PERFORMANCE)
    if performance is not None and (performance["drop"][-1, : len(scene.ended)] <= 0).all():
        return notice("good", "Nothing to repair", f"At {last_stage}, no task has lost accuracy.")
    detail = f"Restore filters of {last_stage} from earlier stages, where that raises the mean accuracy."
    return notice("absent", "Not computed", detail, compute(scene, "Find a repair", REPAIR, primary=True))


def draw(scene: Scene) -> list[Component | None]:
    """A table of each task's accuracy before and after the repair, above the downloads."""
    repair = scene.result(REPAIR)
    if not repair["helps"]:
        return [notice("empty", "Nothing helps", "No filters were found that raise training accuracy beyond noise.")]
    is_restored = repair["source"] >= 0
    restored = f"{is_restored.sum():,} of {len(is_restored):,} filters and head rows restored"
    return [
        html.Div(_table(scene, repair), className="scroll listing"),
        html.Div(_download_links(scene, repair), className="chips downloads"),
        caption(f"{restored} in {scene.stage_names[-1]}", "safetensors, with your model's own keys"),
    ]


def _table(scene: Scene, repair: Repair) -> Component:
    before, after = repair["before"], repair["after"]
    head = html.Tr([html.Th("Task"), *(html.Th(name, className="number") for name in ("Before", "After", "Change"))])
    rows = [
        _row([swatch(scene.task_colour(task)), record.name], before[task], after[task])
        for task, record in enumerate(scene.manifest.tasks[: len(before)])
    ]
    return html.Table([html.Thead(head), html.Tbody(rows), html.Tfoot(_row(["Mean"], before.mean(), after.mean()))])


def _row(name: list[Component | str], before: float, after: float) -> Component:
    style = ""
    if after < before:
        style = "harm"
    elif after > before:
        style = "gain"
    accuracies = [html.Td(percent(accuracy), className="number") for accuracy in (before, after)]
    change = html.Td(number(100 * (after - before), "+.1f", " pp"), className=f"number {style}")
    return html.Tr([html.Td(name, className="name"), *accuracies, change])


def _download_links(scene: Scene, repair: Repair) -> list[Component]:
    """The checkpoint, and each task's head if the run recorded a separate head for each task."""

    def link(text: str, key: str, style: str) -> Component:
        return html.A(text, href=download_url(scene.selection, key), download="", className=style)

    links = [link("Download checkpoint", CHECKPOINT, "button primary")]
    for task, name in enumerate(scene.ended):
        if head_key(task) in repair:
            links.append(link(f"Head of {name}", head_key(task), "button"))
    return links


VIEW = View(
    key="repair",
    letter="",
    title="Repair",
    hint="Test accuracy of a repair found on training samples.",
    draw=draw,
    size=(4, 340),
    needs=(REPAIR,),
    watches=lambda scene: [scene.job(PERFORMANCE)],
    instead=instead,
)
