"""Groups predicted labels into few enough rows to read: a row for each class, or for each task if classes are many."""

from typing import NamedTuple

import numpy as np

from kdrift_core.run.manifest import Manifest

MAX_CLASS_ROWS = 10
MAX_ROWS = 14
MIN_TASK_ROWS = 2
"""The other tasks may take this many rows, even if the total then exceeds `MAX_ROWS`."""
NO_PREDICTION = -1
"""The predicted label at a stage that diverged, or that was not evaluated on the task."""


class ClassRow(NamedTuple):
    """One row of a figure, and the labels that are counted in it."""

    name: str
    labels: list[int]


def class_rows(
    manifest: Manifest, task: int, predicted: np.ndarray, max_class_rows: int = MAX_CLASS_ROWS, max_rows: int = MAX_ROWS
) -> list[ClassRow]:
    """Rows that cover all labels in `predicted`: the task's own classes, then other tasks', then "no prediction".

    Where there are too many, the rows whose labels are rarest in `predicted` are merged into one.
    """
    labels, counts = np.unique(predicted, return_counts=True)
    frequency = dict(zip(labels.tolist(), counts.tolist(), strict=True))
    names = manifest.class_names(task)
    record = manifest.tasks[task]
    own_rows = [ClassRow(names[label], [label]) for label in record.classes if label in frequency]
    rows = _merge_rarest(own_rows, frequency, max_class_rows, f"other classes of {record.name}")

    other_labels = [label for label in frequency if label >= 0 and label not in record.classes]
    by_task = _group_by_task(manifest, other_labels)
    if len(own_rows) + len(other_labels) <= max_class_rows:
        for task_name, group in by_task.items():
            rows += [ClassRow(f"{names[label]} ({task_name})", [label]) for label in group]
    else:
        task_rows = [ClassRow(f"classes of {task_name}", group) for task_name, group in by_task.items() if group]
        rows += _merge_rarest(task_rows, frequency, max(MIN_TASK_ROWS, max_rows - len(rows)), "other tasks")

    if NO_PREDICTION in frequency:
        rows.append(ClassRow("no prediction", [NO_PREDICTION]))
    return rows


def row_indexes(rows: list[ClassRow], labels: np.ndarray) -> np.ndarray:
    """For each of `labels`, the index of the row that holds it."""
    pairs = sorted((label, index) for index, row in enumerate(rows) for label in row.labels)
    sorted_labels, indexes = np.array(pairs).T
    return indexes[np.searchsorted(sorted_labels, labels)]


def _group_by_task(manifest: Manifest, labels: list[int]) -> dict[str, list[int]]:
    """Put each label under the name of the first task that has it. The tasks keep their order."""
    first_task = {label: task.name for task in reversed(manifest.tasks) for label in task.classes}
    by_task: dict[str, list[int]] = {task.name: [] for task in manifest.tasks}
    for label in labels:
        by_task.setdefault(first_task.get(label, "no task"), []).append(label)
    return by_task


def _merge_rarest(rows: list[ClassRow], frequency: dict[int, int], max_rows: int, merged_name: str) -> list[ClassRow]:
    """Reduce the rows to `max_rows` by merging the rarest into a last row."""
    if len(rows) <= max_rows:
        return rows
    commonest_first = sorted(rows, key=lambda row: -sum(frequency[label] for label in row.labels))
    rarest = commonest_first[max_rows - 1 :]
    kept = [row for row in rows if row not in rarest]
    return [*kept, ClassRow(merged_name, [label for row in rarest for label in row.labels])]
