"""How confident each stage is about each test sample of a task."""

import numpy as np

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.results.predictions import PROBABILITIES, Probabilities


def compute(context: Context, options: Options) -> Probabilities:
    """Stack the probabilities of all stages that were evaluated on the task."""
    stages = context.manifest.stages
    true_class, predicted_class = np.full((2, len(stages), context.test.size), np.nan, dtype=np.float32)
    for stage, record in enumerate(stages):
        if context.task in record.evaluations:
            probabilities = context.need(PROBABILITIES, stage)
            true_class[stage] = probabilities["true_class"]
            predicted_class[stage] = probabilities["predicted_class"]
    return {"true_class": true_class, "predicted_class": predicted_class}
