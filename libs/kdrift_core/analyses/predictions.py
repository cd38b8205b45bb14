"""What one stage predicts for each test sample of one task."""

import numpy as np

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.logits import logits_on_test
from kdrift_core.results import Result


def compute(context: Context, options: Options) -> Result:
    """Predict among the allowed classes, and among the task's own."""
    manifest, test = context.manifest, context.test
    if (logits := logits_on_test(context)) is None:
        none = np.full(test.size, -1)
        return {"label": test.labels, "predicted": none, "predicted_given_task": none, "diverged": True}
    allowed = np.array(manifest.allowed_classes(context.task, context.stage))
    own = np.isin(allowed, manifest.tasks[context.task].classes)
    scores = logits.cpu().numpy()
    return {
        "label": test.labels,
        "predicted": allowed[scores.argmax(axis=1)],
        "predicted_given_task": allowed[own][scores[:, own].argmax(axis=1)],
        "diverged": False,
    }
