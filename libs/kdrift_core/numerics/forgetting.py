"""What it means for a sample to be forgotten."""

import numpy as np


def is_forgotten(label: np.ndarray, own: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Whether each sample was predicted correctly at the task's own stage, and wrongly at a later one.

    `own` and `later` are predicted classes. A missing prediction (-1) counts as neither correct nor wrong.
    """
    return (own == label) & (later != label) & (later >= 0)
