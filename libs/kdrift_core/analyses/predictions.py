"""What one stage predicts for each test sample of one task."""

import numpy as np

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.results.predictions import Predictions


def compute(context: Context, options: Options) -> Predictions:
    """Predict among all classes that the stage may predict, and among the task's own alone."""
    labels = context.test.labels
    logits = context.test_logits()
    if logits is None:
        nothing = np.full(len(labels), -1)
        return {"label": labels, "predicted": nothing, "predicted_given_task": nothing, "diverged": True}
    allowed = np.array(context.manifest.allowed_classes(context.task, context.stage))
    is_own = np.isin(allowed, context.manifest.tasks[context.task].classes)
    scores = logits.cpu().numpy()
    return {
        "label": labels,
        "predicted": allowed[scores.argmax(axis=1)],
        "predicted_given_task": allowed[is_own][scores[:, is_own].argmax(axis=1)],
        "diverged": False,
    }
