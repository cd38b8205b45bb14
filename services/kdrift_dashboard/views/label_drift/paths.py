"""The data behind the label drift figure: the row of each forgotten sample at each stage that is shown."""

from dataclasses import dataclass

import numpy as np

from kdrift_core.results.predictions import LABEL_DRIFT
from kdrift_dashboard.charts.class_rows import ClassRow, class_rows, row_indexes
from kdrift_dashboard.charts.samples import narrow_to_chosen_classes
from kdrift_dashboard.charts.stage_window import StageWindow
from kdrift_dashboard.scene import Scene


@dataclass(frozen=True)
class SamplePaths:
    """The samples of the selected classes that some stage forgets, and what each stage predicts for them."""

    stages: list[int]
    """The stage of each column: the task's own stage, then the stages in the window."""
    sample: np.ndarray
    label: np.ndarray
    rows: list[ClassRow]
    row: np.ndarray
    """`[column, sample]`: the index in `rows` of the predicted class."""


def sample_paths(scene: Scene) -> SamplePaths:
    """The paths for the chosen task, classes and window of stages."""
    drift = scene.result(LABEL_DRIFT)
    stages = [scene.stages[0], *StageWindow(scene).stages]
    ever_forgotten = np.asarray(drift["forgotten"].any(axis=0))
    sample = np.flatnonzero(narrow_to_chosen_classes(scene, ever_forgotten))
    predicted = drift["predicted"][stages][:, sample]
    rows = class_rows(scene.manifest, scene.task, predicted)
    return SamplePaths(stages, sample, drift["label"][sample], rows, row_indexes(rows, predicted))
