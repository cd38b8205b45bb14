"""Grouping many classes into few rows."""

from types import SimpleNamespace

import numpy as np

from kdrift_dashboard.charts.class_rows import class_rows


def test_a_hundred_tasks_make_few_rows_and_keep_the_commonest():
    tasks = [SimpleNamespace(name=f"T{t}", classes=list(range(20 * t, 20 * t + 20))) for t in range(100)]
    manifest = SimpleNamespace(tasks=tasks, class_names=lambda _: {n: f"c{n}" for n in range(2000)})
    rows = class_rows(manifest, 0, np.array([*range(-1, 2000), 19, 1999]))
    assert sorted(label for _, labels in rows for label in labels) == list(range(-1, 2000))
    assert len(rows) == 15
    assert {"c19", "other classes of T0", "classes of T99", "other tasks", "no prediction"} <= dict(rows).keys()
