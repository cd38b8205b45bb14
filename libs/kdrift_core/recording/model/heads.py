"""Checks that a model which returns a list gives one head for each task.

A list could also hold early exits, features, or the votes of an ensemble. Taken as heads, those would give wrong
results without any error.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kdrift_core.errors import UsageError
from kdrift_core.run.manifest_parts import Scenario, Task

_REMEDY = (
    "Say which output holds the logits, as in `forward=lambda model, x, task: model(x)[-1]`, `model(x)[task]` or "
    "`torch.cat(model(x), dim=1)`."
)


@contextmanager
def watch_head_inputs(model: nn.Module, count: int) -> Iterator[list[list[Tensor]]]:
    """Collect the inputs of the modules in each `ModuleList` or `ModuleDict` of length `count`, during the block."""
    inputs: list[list[Tensor]] = []
    with ExitStack() as hooks:
        for container in model.modules():
            if isinstance(container, nn.ModuleList | nn.ModuleDict) and len(container) == count:
                inputs.append([])
                for head in container.children():
                    hooks.enter_context(head.register_forward_pre_hook(partial(_note_input, inputs[-1])))
        yield inputs


def _note_input(inputs: list[Tensor], head: nn.Module, arguments: tuple[Any, ...]) -> None:
    inputs += [argument for argument in arguments[:1] if isinstance(argument, Tensor)]


def require_heads_for_later_tasks(head_inputs: list[list[Tensor]], count: int, tasks: int) -> None:
    """For a model with more outputs than tasks so far: raise unless the outputs look like heads made in advance.

    They do if the model has a container with one module for each output, and all of those receive the same features.
    """
    for inputs in head_inputs:
        if len(inputs) == count and all(torch.equal(inputs[0].nan_to_num(), other.nan_to_num()) for other in inputs):
            return
    raise UsageError(
        f"The model returns {count} outputs after {tasks} task{'s' if tasks > 1 else ''}, and it is not clear that "
        f"they are one head for each task. {_REMEDY}"
    )


def require_heads_to_fit(heads: Sequence[Tensor], scenario: Scenario, tasks: Sequence[Task]) -> None:
    """In the class scenario, raise unless each head has the columns of its own task's new classes.

    The heads' outputs are concatenated in that scenario, so a head of another width would shift the later columns.
    """
    if scenario != "class" or len(heads) < max(len(tasks), 2):
        return
    if any(head.ndim != 2 for head in heads):
        raise UsageError(f"The model returns outputs of the shapes {[list(head.shape) for head in heads]}. {_REMEDY}")
    earlier: set[int] = set()
    start = 0
    for index, task in enumerate(tasks):
        new = set(task.classes) - earlier
        columns = range(start, start + heads[index].shape[1])
        in_order = len(heads) == len(tasks) and len(columns) == len(new)
        if not in_order and not all(label in columns for label in new):
            raise UsageError(
                f"Output {index} of the model has {len(columns)} columns, and {task.name} has the new classes "
                f"{sorted(new)[:20]}, so it is not clear that it is this task's head. {_REMEDY}"
            )
        earlier |= new
        start = columns.stop
