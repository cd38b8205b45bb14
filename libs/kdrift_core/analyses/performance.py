"""The accuracy of every stage on every task, and the metrics that summarise it (Eq. 2 and 3)."""

import numpy as np

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.numerics.metrics import METRICS, Scores, accuracy_of
from kdrift_core.results import Result


def compute(context: Context, options: Options) -> Result:
    """Assemble the predictions of all (task, stage) pairs."""
    manifest, ends = context.manifest, context.manifest.task_ends
    accuracy, given_task, drop = np.full((3, len(manifest.stages), len(manifest.tasks)), np.nan)
    diverged = np.zeros(len(manifest.stages), dtype=bool)
    for stage, record in enumerate(manifest.stages):
        for task in record.evaluations:
            part = context.need("predictions", stage, task)
            accuracy[stage, task], given_task[stage, task] = accuracy_of(part), accuracy_of(part, given_task=True)
            diverged[stage] |= part["diverged"] and task < len(ends) and stage >= ends[task]

    worst_stage, worst_drop = np.full(len(manifest.tasks), -1), np.full(len(manifest.tasks), -np.inf)
    for task, own in enumerate(ends):
        drop[own:, task] = accuracy[own, task] - accuracy[own:, task]
        later = np.nan_to_num(drop[own + 1 :, task], nan=-np.inf)
        worst_stage[task] = own + 1 + later.argmax() if later.size else own
        worst_drop[task] = later.max(initial=-np.inf)

    # Ahead of its training a task is scored among its own classes, since those seen so far differ by stage.
    ended, ahead = len(ends), given_task if manifest.scenario == "class" else accuracy
    scores = Scores(
        accuracy=np.where(np.tri(ended, dtype=bool), accuracy[ends, :ended], ahead[ends, :ended]),
        sizes=np.array([task.test.size for task in manifest.tasks[:ended]]),
        untrained=ahead[0, :ended] if ends and ends[0] > 0 else np.full(ended, np.nan),
    )
    return {
        "accuracy": accuracy,
        "accuracy_given_task": given_task,
        "drop": drop,
        "task_order": np.argsort(-worst_drop, kind="stable"),
        "worst_stage": worst_stage,
        "diverged": diverged,
        **{name: metric.of(scores) for name, metric in METRICS.items()},
    }
