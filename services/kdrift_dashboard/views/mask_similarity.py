"""The cosine similarity between the masks of each pair of tasks, at the chosen stage."""

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.subnetworks import SUBNETWORKS
from kdrift_dashboard.charts.subnetworks import has_masks, similarity_map
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption


def draw(scene: Scene) -> list[Component | None]:
    """The matrix of the tasks that have ended by the chosen stage, with the chosen task's row outlined."""
    matrix = scene.result(SUBNETWORKS)["mask_similarity"][scene.stage]
    task_count = int(np.isfinite(matrix.diagonal()).sum())
    if task_count < 2:
        return [notice("empty", "Nothing to compare yet", "This needs the masks of two tasks. Choose a later stage.")]
    matrix = matrix[:task_count, :task_count]
    return [
        similarity_map("mask-similarity", scene, matrix, scene.ended[:task_count], [scene.task], "Cosine"),
        caption(_most_similar(scene, matrix[scene.task])),
    ]


def _most_similar(scene: Scene, similarity: np.ndarray) -> str:
    """Name the other task with the highest `similarity[task]` to the chosen one."""
    is_itself = np.arange(len(similarity)) == scene.task
    nearest = int(np.where(is_itself, -1, similarity).argmax())
    if not similarity[nearest]:
        return f"{scene.selection.task} overlaps with no other task"
    return f"Most similar to {scene.selection.task}: {scene.ended[nearest]}, {similarity[nearest]:.2f}"


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A click on a cell selects the task of its row, and keeps the stage."""
    if marks[0].cell is None:
        return {}
    task, _ = marks[0].cell
    return {"task": scene.ended[task], "stage": scene.selection.stage}


VIEW = View(
    key="mask-similarity",
    letter="",
    title="Mask similarity",
    hint="1 means equal masks, and 0 means no overlap.",
    usage="Click a row.",
    draw=draw,
    size=(4, 300),
    needs=(SUBNETWORKS,),
    about="stage",
    pick=pick,
    applies=has_masks,
)
