"""How alike the subnetworks of the tasks are at the chosen stage."""

import numpy as np
from dash.development.base_component import Component

from kdrift_core.results.subnetworks import SUBNETWORKS
from kdrift_dashboard.charts.subnetworks import has_masks, similarity_map
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption


def draw(scene: Scene) -> list[Component | None]:
    """The tasks that have ended by that stage, with the chosen one's row outlined."""
    matrix = scene.result(SUBNETWORKS)["mask_similarity"][scene.stage]
    known = int(np.isfinite(matrix.diagonal()).sum())
    if known < 2:
        return [notice("empty", "Nothing to compare yet", "This needs the masks of two tasks. Choose a later stage.")]
    matrix = matrix[:known, :known]
    nearest = int(np.where(np.arange(known) == scene.task, -1, matrix[scene.task]).argmax())
    value, task = matrix[scene.task, nearest], scene.selection.task
    return [
        similarity_map("mask-similarity", scene, matrix, scene.ended[:known], [scene.task], "Cosine"),
        caption(f"Most like {task}: {scene.ended[nearest]}, {value:.2f}" if value else f"{task} shares nothing"),
    ]


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A row is a task, at the same stage."""
    cell = marks[0].cell
    return {} if cell is None else {"task": scene.ended[cell[0]], "stage": scene.selection.stage}


VIEW = View(
    key="mask-similarity",
    letter="",
    title="Mask similarity",
    hint="1 is the same subnetwork; 0 shares nothing.",
    usage="Click a row.",
    draw=draw,
    size=(4, 300),
    needs=(SUBNETWORKS,),
    about="stage",
    pick=pick,
    applies=has_masks,
)
