"""How alike the chosen task's classes are to its head."""

from dash.development.base_component import Component

from kdrift_core.results.subnetworks import SUBNETWORKS
from kdrift_dashboard.charts.subnetworks import has_subnetworks, similarity_map
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption


def draw(scene: Scene) -> list[Component | None]:
    """The matrix at the task's own stage, with the rows of the selected classes outlined."""
    result, classes = scene.result(SUBNETWORKS), scene.manifest.tasks[scene.task].classes
    if why := result["class_notes"][scene.task]:
        return [notice("inapplicable", "Not applicable", why)]
    matrix = result["class_similarity"][scene.task, : len(classes), : len(classes)]
    names = [scene.class_names[label] for label in classes]
    chosen = [row for row, label in enumerate(classes) if label in scene.selection.classes]
    return [
        similarity_map("class-similarity", scene, matrix, names, chosen, "Scaled cosine"),
        caption("With two classes, the scaling leaves only 0 and 1.") if len(classes) == 2 else None,
    ]


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A cell is its two classes."""
    classes = scene.manifest.tasks[scene.task].classes
    return {"classes": [classes[place] for place in marks[0].cell or ()]}


VIEW = View(
    key="class-similarity",
    letter="",
    title="Class similarity",
    hint="Cosines of the head's rows on the task's units; each row runs from 0 to 1.",
    draw=draw,
    size=(5, 280),
    needs=(SUBNETWORKS,),
    follows=("classes",),
    about="task",
    pick=pick,
    applies=has_subnetworks,
)
