"""Finds a network's filters: the output channels of its convolutions and linear layers, the head excepted."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kdrift_core.errors import NotApplicableError
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.reach import leak_gradients, probe_batch, reaches, selects_by_input
from kdrift_core.network.program import Program
from kdrift_core.numerics.gradients.patches import Window


@dataclass(frozen=True)
class Call:
    """One use of a layer's weight."""

    step: int
    window: Window | None
    """None for a linear layer."""
    outer: int
    inner: int
    """The rows of its input and output are laid out as [outer, sample, inner]. Attention moves samples about."""

    def by_sample(self, tensor: Tensor) -> Tensor:
        """An input or output as `[sample, row, *space, channel]`."""
        tensor = tensor.movedim(1, -1) if self.window else tensor
        shape = tensor.shape[1:] if self.window else tensor.shape[-1:]
        return tensor.reshape(self.outer, -1, self.inner, *shape).transpose(0, 1).flatten(1, 2)


@dataclass(frozen=True)
class Layer:
    """A weight and the filters in it."""

    name: str
    calls: list[Call]
    used: Tensor
    """[filter]: whether it can reach the task's logits."""
    gain: Tensor | None
    """[filter]: the factor of a BatchNorm that is folded into the weight."""
    is_head: bool

    @property
    def filters(self) -> int:
        """How many filters it has."""
        return len(self.used)


def find_layers(network: Network, x: Tensor) -> list[Layer]:
    """The layers that hold filters, in graph order, found by running the network on a few samples `x`."""
    if layers := [layer for layer in layers_and_heads(network, x) if not layer.is_head]:
        return layers
    raise NotApplicableError("The network has no filters: there is no convolution or linear layer before its head.")


@torch.enable_grad()
def layers_and_heads(network: Network, x: Tensor) -> list[Layer]:
    """The same, with the layers that give the logits."""
    program, batch = network.program, probe_batch(network, x)
    calls, logits = record_calls(network, batch, leak_gradients(program))
    windows = {
        step: Window.of(args) if program.steps[step].name == "convolution" else None
        for step, (args, _) in calls.items()
    }
    channels = {step: output.shape[1 if windows[step] else -1] for step, (_, output) in calls.items()}
    heads = _heads(network, set(calls))
    reached = dict(zip(calls, reaches(logits, [output for _, output in calls.values()]), strict=True))

    changed, offset = batch.clone(), batch.abs().mean() if batch.is_floating_point() else 0
    changed[1] = batch[1].flatten().roll(1).reshape(batch[1].shape) + offset
    with torch.no_grad():
        other, _ = record_calls(network, changed, leak_gradients(program))

    by_weight = defaultdict(list)
    for step in calls:
        by_weight[program.weighted[step]].append(step)
    layers, names, chooses = [], Counter[str](), selects_by_input(network, x)
    for weight, uses in by_weight.items():
        name = _name(program, weight, uses[0])
        names[name] += 1
        found, used = [], torch.full((channels[uses[0]],), chooses, device=network.device)
        for step in uses:
            window = windows[step]
            rows = (calls[step][0][0] != other[step][0][0]).flatten(1 if window else -1).any(-1).flatten()
            found.append(Call(step, window, *_layout(rows, len(batch), network.graph.coupled, name)))
            used |= reached[step].movedim(1 if window else -1, 0).flatten(1).any(1)
        gain = network.fixed[program.gains[uses[0]]] if uses[0] in program.gains else None
        name = name if names[name] == 1 else f"{name}#{names[name]}"
        layers.append(Layer(name, found, used, gain, is_head=heads.issuperset(uses)))
    return layers


def record_calls(network: Network, x: Tensor, watch: Any = None) -> tuple[dict[int, tuple[list[Any], Tensor]], Tensor]:
    """Run a batch. Returns the arguments and output of each convolution and linear step, and the logits."""
    calls = {}

    def record(step: int, args: list[Any], result: Any) -> Any:
        if step in network.program.weighted:
            calls[step] = (args, result if result.requires_grad else result.requires_grad_())
        return watch(step, args, result) if watch else result

    return calls, network(x, record)


def _heads(network: Network, layers: set[int]) -> set[int]:
    """The layers whose outputs become logits without meeting another layer, or a matrix such as class means."""
    program, buried = network.program, set[int]()
    for index in reversed(program.order):
        inputs = program.steps[index].inputs
        shapes = (getattr(network.fixed.get(source), "shape", ()) for source in inputs)
        if index in buried or index in layers or any(sum(size > 1 for size in shape) > 1 for shape in shapes):
            buried.update(inputs)
    return layers - buried


def _layout(changed: Tensor, batch: int, coupled: bool, name: str) -> tuple[int, int]:
    """`outer` and `inner`, from the rows that moved when the second sample was changed."""
    rows, rest = divmod(len(changed), batch)
    moved = changed.nonzero().flatten()
    for inner in (size for size in range(rows, 0, -1) if rows % size == 0 and not rest):
        if coupled or bool((moved // inner % batch == 1).all()):
            return rows // inner, inner
    raise NotApplicableError(f"The rows that enter {name} cannot be told apart by sample.")


def _name(program: Program, weight: int, use: int) -> str:
    source = program.steps[weight]
    while source.name == "t":
        source = program.steps[source.inputs[0]]
    if source.name in ("parameter", "buffer"):
        return source.args[0].removesuffix(".weight").removesuffix("_weight")
    return program.steps[use].module or program.steps[use].name
