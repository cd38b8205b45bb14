"""Refuses samples with a further input, such as an attention mask, since only one input tensor is recorded."""

import inspect
from collections.abc import Collection
from inspect import Parameter

from torch import nn

from kdrift_core.errors import UsageError
from kdrift_core.recording.data.samples import LABEL_KEYS, OtherPart


def refuse_other_inputs(model: nn.Module, parts: Collection[OtherPart], task: str, has_own_forward: bool) -> None:
    """Raise if the model has a parameter for one of the parts that the recorder leaves out of a sample.

    An index or a weight beside the label is common, and harmless. A single number, such as a task label, may also
    be supplied by the user's own `forward`.
    """
    if not parts:
        return
    parameters = _further_parameters(model)
    arrays = [part for part in parts if part.is_array and _may_take_an_array(part, parameters)]
    numbers = [part for part in parts if not part.is_array and _may_take_a_number(part, parameters)]
    if arrays:
        raise UsageError(
            f"The samples of {task} also hold {_listed(arrays)}, which the model may take as a further input. Only a "
            "model with one input tensor can be recorded. If it needs no more, give samples of input and label alone."
        )
    if numbers and not has_own_forward:
        raise UsageError(
            f"The samples of {task} also hold {_listed(numbers)}, which the model may take as a further input. Only "
            "one input tensor is recorded. Say how the model is called with it, as in "
            "`forward=lambda model, x, task: model(x)` or `model(x, task)`."
        )


def _further_parameters(model: nn.Module) -> list[Parameter]:
    """The parameters of `forward` after the first. For a wrapper that takes `*args`, those of its only child."""
    try:
        parameters = list(inspect.signature(model.forward).parameters.values())
    except ValueError:  # A traced module has no signature, and no optional inputs.
        return []
    children = list(model.children())
    if parameters and parameters[0].kind is Parameter.VAR_POSITIONAL:
        return _further_parameters(children[0]) if len(children) == 1 else parameters
    return parameters[1:]


def _may_take_an_array(part: OtherPart, parameters: list[Parameter]) -> bool:
    """Whether `forward` has a parameter with the part's name, or any other that could take an array.

    A parameter with a default such as False or "out" is a switch, and could not.
    """
    return any(
        parameter.name == part.key or (_is_required_or_none(parameter) and parameter.name not in LABEL_KEYS)
        for parameter in parameters
    )


def _may_take_a_number(part: OtherPart, parameters: list[Parameter]) -> bool:
    if isinstance(part.key, str):
        return any(parameter.name == part.key for parameter in parameters)
    # A part of a tuple has no name, so it would go to the second parameter.
    return any(
        parameter.default is None and parameter.name not in LABEL_KEYS and "mask" not in parameter.name
        for parameter in parameters[:1]
    )


def _is_required_or_none(parameter: Parameter) -> bool:
    return parameter.default is None or parameter.default is Parameter.empty


def _listed(parts: list[OtherPart]) -> str:
    names = (repr(part.key) if isinstance(part.key, str) else f"sample[{part.key}]" for part in parts)
    return " and ".join(sorted(names))
