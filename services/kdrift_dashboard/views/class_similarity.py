"""How similar the chosen task's classes are, judged by their weights in the head."""

from dash.development.base_component import Component

from kdrift_core.results.subnetworks import SUBNETWORKS
from kdrift_dashboard.charts.subnetworks import has_subnetworks, similarity_map
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption


def draw(scene: Scene) -> list[Component | None]:
    """The similarity matrix at the task's own stage, with the rows of the selected classes outlined."""
    result = scene.result(SUBNETWORKS)
    why_missing = result["class_notes"][scene.task]
    if why_missing:
        return [notice("inapplicable", "Not applicable", why_missing)]
    classes = scene.manifest.tasks[scene.task].classes
    matrix = result["class_similarity"][scene.task, : len(classes), : len(classes)]
    names = [scene.class_names[label] for label in classes]
    chosen_rows = [row for row, label in enumerate(classes) if label in scene.selection.classes]
    return [
        similarity_map("class-similarity", scene, matrix, names, chosen_rows, "Scaled cosine"),
        caption("With two classes, the scaling leaves only 0 and 1.") if len(classes) == 2 else None,
    ]


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A click on a cell selects the classes of its row and its column."""
    classes = scene.manifest.tasks[scene.task].classes
    return {"classes": [classes[index] for index in marks[0].cell or ()]}


VIEW = View(
    key="class-similarity",
    letter="",
    title="Class similarity",
    hint="Cosine similarity of the classes' head weights, scaled to 0–1 in each row.",
    draw=draw,
    size=(5, 280),
    needs=(SUBNETWORKS,),
    follows=("classes",),
    about="task",
    pick=pick,
    applies=has_subnetworks,
)
