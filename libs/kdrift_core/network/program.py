"""A graph made ready to run: functions looked up, and BatchNorm folded into the convolutions before it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kdrift_core.errors import InvalidRunError
from kdrift_core.network.allowed import SOURCES
from kdrift_core.network.graph import Graph, Node
from kdrift_core.network.operators import TORCH_DTYPES, aten_overloads, functions
from kdrift_core.network.precision import single_precision
from kdrift_core.network.preconditions import named, wrong_constant


@dataclass(frozen=True, slots=True)
class Ref:
    """The result of a step."""

    step: int


@dataclass(frozen=True, slots=True)
class BatchSized:
    """The integer `times * batch + plus`."""

    times: int
    plus: int


@dataclass(frozen=True)
class Step:
    """One call. Sources have no function: their one argument is the tensor's key."""

    name: str
    function: Callable[..., Any] | None
    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    module: str = ""

    @cached_property
    def inputs(self) -> list[int]:
        """The steps that this one reads."""
        return [leaf.step for leaf in _leaves([*self.args, *self.kwargs.values()]) if isinstance(leaf, Ref)]


class Program:
    """The steps of a graph, split into those that depend on the weights alone and those run for each batch."""

    def __init__(self, graph: Graph, device: torch.device, fold: bool = True) -> None:
        self.graph, self.device = graph, device
        self.steps = {index: _step(node, device) for index, node in enumerate(graph.nodes)}
        self.output = len(graph.nodes) - 1
        self.per_batch = {0}
        for index, step in self.steps.items():
            sized = any(isinstance(x, BatchSized) for x in _leaves([*step.args, *step.kwargs.values()]))
            if sized or self.per_batch.intersection(step.inputs):
                self.per_batch.add(index)

        self.weighted = {
            index: step.args[1].step
            for index, step in self.steps.items()
            if step.name in ("convolution", "linear")
            and index in self.per_batch
            and step.args[1].step not in self.per_batch
        }
        """For each convolution or linear step with a fixed weight, the step that gives the unfolded weight."""
        self.gains: dict[int, int] = {}
        """For each folded convolution, the step that gives the factor on each of its filters."""
        if fold:
            self._fold()

        self.fixed = [index for index in self.steps if index not in self.per_batch]
        self.order = sorted(self.per_batch)[1:]
        last_reader = {source: index for index in self.order for source in self.steps[index].inputs}
        self.spent: dict[int, list[int]] = {index: [] for index in self.order}
        """For each step, the results that nothing reads after it."""
        for source, index in last_reader.items():
            self.spent[index].append(source)
        readers = self._readers()
        self.overwrites = {
            index: source
            for index in self.order
            if self.steps[index].name == "relu"
            and readers[source := self.steps[index].inputs[0]] == 1
            and self.steps[source].name in ("convolution", "linear", "batch_norm", "add")
        }
        """For each ReLU that alone reads a newly made tensor, the step that makes it."""

    def _readers(self) -> Counter[int]:
        return Counter(source for step in self.steps.values() for source in step.inputs)

    def _fold(self) -> None:
        readers, uses = self._readers(), Counter(self.weighted.values())
        for index, norm in list(self.steps.items()):
            if norm.name != "batch_norm" or norm.args[5] or self.per_batch.intersection(norm.inputs[1:]):
                continue
            source = norm.args[0].step
            conv = self.steps[source]
            if source not in self.weighted or conv.name != "convolution" or conv.args[6]:
                continue
            if readers[source] > 1 or uses[self.weighted[source]] > 1 or conv.inputs[-1] in self.per_batch:
                continue
            scale, shift, mean, variance = norm.args[1:5]
            gain = self._append(_gain, [scale, variance, norm.args[7]])
            weight = self._append(_scaled_rows, [conv.args[1], gain])
            bias = self._append(_folded_bias, [conv.args[2], gain, mean, shift])
            self.steps[source] = replace(conv, args=[conv.args[0], weight, bias, *conv.args[3:]])
            self.steps[index] = Step("batch_norm", lambda x: x, [Ref(source)], module=norm.module)
            self.gains[source] = gain.step

    def _append(self, function: Callable[..., Tensor], args: list[Any]) -> Ref:
        self.steps[len(self.steps)] = Step("folding", function, args)
        return Ref(len(self.steps) - 1)


def resolve(argument: Any, values: dict[int, Any], batch: int) -> Any:
    """An argument with results and the batch size filled in."""
    kind = type(argument)
    if kind is Ref:
        return values[argument.step]
    if kind is list:
        return [resolve(item, values, batch) for item in argument]
    return argument.times * batch + argument.plus if kind is BatchSized else argument


def _gain(scale: Tensor | None, variance: Tensor, epsilon: float) -> Tensor:
    return (1 if scale is None else scale) * (variance + epsilon).rsqrt()


def _scaled_rows(weight: Tensor, gain: Tensor) -> Tensor:
    return weight * gain.reshape(-1, *[1] * (weight.ndim - 1))


def _folded_bias(bias: Tensor | None, gain: Tensor, mean: Tensor, shift: Tensor | None) -> Tensor:
    return ((0 if bias is None else bias) - mean) * gain + (0 if shift is None else shift)


def _step(node: Node, device: torch.device) -> Step:
    if node.op in SOURCES:
        return Step(node.op, None, list(node.args))
    if node.op not in functions():
        raise InvalidRunError(
            f"The graph uses {node.op!r}, which is not allowed or which torch {torch.__version__} lacks. "
            "Analyse it with the version of torch that recorded it."
        )
    args, kwargs = _decode(node.args), {name: _decode(value) for name, value in node.kwargs.items()}
    if operator := aten_overloads().get(node.op):
        if wrong := wrong_constant(operator, named(operator, args, kwargs)):
            raise InvalidRunError(f"The graph gives {node.op} an invalid `{wrong}`. Record the run again.")
        if any(argument.name == "device" and argument.kwarg_only for argument in operator._schema.arguments):
            kwargs["device"] = device
    return Step(node.name, functions()[node.op], args, kwargs, node.module)


def _decode(argument: Any) -> Any:
    match argument:
        case {"node": step}:
            return Ref(step)
        case {"batch": [times, plus]}:
            return BatchSized(times, plus)
        case {"dtype": name}:
            return single_precision(TORCH_DTYPES[name])
        case {"float": text}:
            return float(text)
        case list():
            return [_decode(item) for item in argument]
    return argument


def _leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list):
        for item in argument:
            yield from _leaves(item)
    else:
        yield argument
