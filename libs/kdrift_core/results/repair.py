"""The result that holds a repaired checkpoint."""

import numpy as np

from kdrift_core.results import AnalysisName
from kdrift_core.results.filters import FilterAxis

CHECKPOINT = "checkpoint"
"""The key of the repaired state dict."""
_HEAD_PREFIX = "head."


class Repair(FilterAxis):
    """Which filters were restored, and what that does to each task.

    If it helps, the result also holds safetensors files as bytes, under `CHECKPOINT` and each `head_key`.
    """

    helps: bool
    source: np.ndarray
    before: np.ndarray
    after: np.ndarray
    counts: np.ndarray
    train_accuracy: np.ndarray


REPAIR = AnalysisName[Repair]("repair")


def head_key(task: int) -> str:
    """The key of a task's own head, in a run that was recorded with `task_head`."""
    return f"{_HEAD_PREFIX}{task}"


def repaired_file(repair: Repair, key: str) -> bytes | None:
    """The file under a key, or None if the result has no such file."""
    content = repair.get(key)
    is_file = key == CHECKPOINT or key.startswith(_HEAD_PREFIX)
    return content.tobytes() if is_file and isinstance(content, np.ndarray) else None
