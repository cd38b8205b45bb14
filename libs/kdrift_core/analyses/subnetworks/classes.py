"""How similar the classes of each task are, judged by the rows of the task's head."""

import numpy as np
from torch import Tensor

from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.network.inspect.layers import layers_and_heads, record_calls
from kdrift_core.network.inspect.reach import leak_gradients, probe_batch
from kdrift_core.numerics.similarity import class_similarity
from kdrift_core.results.subnetworks import ClassSimilarity

GATED_OFF = 1e-6
"""A feature counts as gated off below this share of the largest, since a soft gate is seldom exactly 0."""


def similarity_of_classes(context: Context, most_classes: int) -> ClassSimilarity:
    """One matrix for each task, padded with NaN. Where there is none, the task's note says why."""
    similarity = np.full((len(context.manifest.tasks), most_classes, most_classes), np.nan, dtype=np.float32)
    notes = []
    for task in range(len(context.manifest.task_ends)):
        try:
            matrix = class_similarity(_head_rows(context.on_task(task))).cpu().numpy()
            similarity[task, : len(matrix), : len(matrix)] = matrix
            notes.append("")
        except NotApplicableError as error:
            notes.append(str(error))
    return {"class_similarity": similarity, "class_notes": notes}


def _head_rows(context: Context) -> Tensor:
    """`[class, feature]` at the task's own stage, with zeros for the features that are gated off."""
    stage = context.own_stage
    network = context.network(stage)
    width = context.manifest.stages[stage].evaluations[context.task].width
    heads = [
        layer for layer in layers_and_heads(network, context.example_inputs()) if layer.is_head and layer.used.any()
    ]
    if len(heads) != 1 or heads[0].calls[0].window or heads[0].filters != width:
        raise NotApplicableError("The task's head is not one linear layer with a row for each class.")
    calls, _ = record_calls(network, probe_batch(network, context.example_inputs()), leak_gradients(network.program))
    head_arguments, _ = calls[heads[0].calls[0].step]
    features, weight = head_arguments[:2]
    largest = features.abs().flatten(0, -2).amax(dim=0)
    rows = [network.columns[target] for target in context.own_targets(stage)]
    return weight[rows] * (largest > GATED_OFF * largest.max())
