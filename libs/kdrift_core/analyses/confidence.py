"""How sure each stage is of each test sample of a task."""

import numpy as np

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.results import Result


def compute(context: Context, options: Options) -> Result:
    """Assemble the task's probabilities."""
    stages = context.manifest.stages
    true, predicted = np.full((2, len(stages), context.test.size), np.nan, dtype=np.float32)
    for stage, record in enumerate(stages):
        if context.task in record.evaluations:
            part = context.need("probabilities", stage)
            true[stage], predicted[stage] = part["true_class"], part["predicted_class"]
    return {"true_class": true, "predicted_class": predicted}
