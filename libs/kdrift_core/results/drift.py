"""The results that follow a task's weights, and what its filters know, from stage to stage."""

from typing import TypedDict

import numpy as np

from kdrift_core.results import AnalysisName
from kdrift_core.results.filters import FilterAxis

TRAIN, TEST = range(2)
"""The indexes along the `split` axis of `ModelDrift`."""


class ModelDrift(TypedDict):
    """The path of the checkpoints after a task, on the landscape of that task's loss."""

    dimensions: int
    x: np.ndarray
    y: np.ndarray
    loss: np.ndarray
    accuracy: np.ndarray
    masked: int
    position: np.ndarray
    distance: np.ndarray
    off_plane: np.ndarray
    explained: np.ndarray
    true_loss: np.ndarray
    plane_loss: np.ndarray
    new_classes: np.ndarray
    error: float
    converged: bool
    nodes: int
    train_sample: np.ndarray
    test_sample: np.ndarray
    notes: list[str]


class FilterInformation(FilterAxis):
    """The mutual information between each filter of one stage and a task's labels, batch by batch."""

    information: np.ndarray
    chance: np.ndarray
    batches: np.ndarray
    shuffled: np.ndarray
    ceiling: float


class Information(FilterInformation):
    """The same for all stages, averaged over the batches, and how much each filter has lost."""

    delta: np.ndarray
    standard_error: np.ndarray


MODEL_DRIFT = AnalysisName[ModelDrift]("model_drift")
FILTER_INFORMATION = AnalysisName[FilterInformation]("filter_information")
INFORMATION = AnalysisName[Information]("information")
