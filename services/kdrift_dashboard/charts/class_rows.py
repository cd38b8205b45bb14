"""Sorts predicted labels into few enough rows to read: by class, and by task where classes are many."""

import numpy as np

from kdrift_core.run.manifest import Manifest

MAX_CLASS_ROWS = 10
MAX_ROWS = 14
TASK_ROWS = 2
"""Other tasks get at least so many rows."""

Row = tuple[str, list[int]]
"""A name, and the labels under it."""


def class_rows(
    manifest: Manifest, task: int, predicted: np.ndarray, classes: int = MAX_CLASS_ROWS, room: int = MAX_ROWS
) -> list[Row]:
    """Rows for all labels in `predicted`: up to `classes` for the task's own, then those of other tasks, then -1."""
    labels, counts = np.unique(predicted, return_counts=True)
    weight, names = dict(zip(labels.tolist(), counts.tolist(), strict=True)), manifest.class_names(task)
    record = manifest.tasks[task]
    own = [(names[label], [label]) for label in record.classes if label in weight]
    rows = _merge_the_lightest(own, weight, classes, f"other classes of {record.name}")

    homes = {label: home.name for home in reversed(manifest.tasks) for label in home.classes}
    foreign = [label for label in weight if label >= 0 and label not in record.classes]
    by_task: dict[str, list[int]] = {home.name: [] for home in manifest.tasks}
    for label in foreign:
        by_task.setdefault(homes.get(label, "no task"), []).append(label)
    if len(own) + len(foreign) <= classes:
        rows += [(f"{names[label]} ({home})", [label]) for home, group in by_task.items() for label in group]
    else:
        groups = [(f"classes of {home}", group) for home, group in by_task.items() if group]
        rows += _merge_the_lightest(groups, weight, max(TASK_ROWS, room - len(rows)), "other tasks")
    return [*rows, ("no prediction", [-1])] if -1 in weight else rows


def row_of(rows: list[Row], labels: np.ndarray) -> np.ndarray:
    """The place among `rows` of each of `labels`."""
    known, place = np.array(sorted((label, place) for place, (_, group) in enumerate(rows) for label in group)).T
    return place[np.searchsorted(known, labels)]


def _merge_the_lightest(rows: list[Row], weight: dict[int, int], most: int, rest: str) -> list[Row]:
    if len(rows) <= most:
        return rows
    lightest = sorted(rows, key=lambda row: -sum(weight[label] for label in row[1]))[most - 1 :]
    kept = [row for row in rows if row not in lightest]
    return [*kept, (rest, [label for _, labels in lightest for label in labels])]
