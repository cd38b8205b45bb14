"""Finds the logits in what a model returns, and each class's column among them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kdrift_core.errors import UsageError
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.manifest_parts import Scenario


def scores_in(output: Any) -> Tensor | list[Tensor]:
    """A tensor or a list of tensors, given as it is or under the name `logits`."""
    if isinstance(output, Mapping) and "logits" in output:
        output = output["logits"]
    output = getattr(output, "logits", output)
    is_list = isinstance(output, list) and output and all(isinstance(head, Tensor) for head in output)
    if not is_list and not isinstance(output, Tensor):
        raise UsageError(
            f"The model returns a {type(output).__name__}, and it is not clear which part holds the logits. "
            "Say so, as in `forward=lambda model, x, task: model(x)[0]`."
        )
    return output


def task_logits(scores: Tensor | list[Tensor], scenario: Scenario, task: int, samples: int, classes: int) -> Tensor:
    """`[sample, column]` from a tensor, or from a list with one tensor a head."""
    if isinstance(scores, Tensor):
        output = scores
    elif scenario == "class":
        output = torch.cat(scores, dim=1)
    elif task < len(scores) or (scenario == "domain" and len(scores) == 1):
        output = scores[min(task, len(scores) - 1)]
    else:
        raise UsageError(f"The model returns {len(scores)} heads, and task index {task} needs its own.")
    if classes == 2 and output.shape in ((samples,), (samples, 1)):
        # One logit for two classes is that of the second against zero.
        output = output.reshape(-1, 1)
        output = torch.cat([torch.zeros_like(output), output], dim=1)
    if output.ndim != 2 or len(output) != samples or not output.is_floating_point():
        raise UsageError(
            f"The model returns {output.dtype} of the shape {tuple(output.shape)} for {samples} samples. "
            "Give a `forward=` that returns one row of logits for each sample."
        )
    return output


def class_columns(
    manifest: Manifest, task: int, allowed: Sequence[int], width: int, order_known: bool
) -> list[int] | None:
    """The column of each allowed class, or None where a label is its column.

    An output that is exactly as wide as the allowed classes holds them in their order. A head that all tasks
    share is the exception once it has been seen wider than that: it merely fills up.
    """
    name = manifest.tasks[task].name
    earlier = [(s, stage.evaluations[0]) for s, stage in enumerate(manifest.stages) if 0 in stage.evaluations]
    filling_up = manifest.scenario != "task" and any(
        evaluation.width > len(manifest.allowed_classes(0, stage)) for stage, evaluation in earlier
    )
    if width == len(allowed) and not filling_up:
        if list(allowed) == list(range(width)):
            return None
        if not order_known:
            raise UsageError(
                f"The output for {name} has {width} columns, and its labels are {list(allowed)[:20]}. "
                "Say which column is which: give `classes=` with the labels in column order."
            )
        return list(range(width))
    if width <= max(allowed):
        raise UsageError(
            f"The output for {name} has {width} columns, too few for the label {max(allowed)}. A label is its "
            f"output column, unless the output is exactly as wide as the {len(allowed)} allowed classes. Check "
            "`scenario`, and that `forward=` picks this task's head."
        )
    if any(stage.evaluations[task].columns for stage in manifest.stages if task in stage.evaluations):
        raise UsageError(
            f"The output for {name} held its classes in their order, and now has {width} columns for "
            f"{len(allowed)} classes. Give a `forward=` that returns only their columns."
        )
    return None
