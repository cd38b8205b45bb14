"""A filter as a unit that can be blamed and restored: its weight row, its bias, and the BatchNorm that follows it.

Where two linear layers form a low-rank product, as in LoRA, the unit is a rank component: a row of the first and a
column of the second.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from kdrift_core.errors import NotApplicableError
from kdrift_core.network.edit.checkpoint_path import shared_part
from kdrift_core.network.execute import Network
from kdrift_core.network.graph import Node
from kdrift_core.network.inspect.layers import Layer

State = Mapping[str, Tensor]
Vertex = TypeVar("Vertex")


@dataclass
class LayerFilters:
    """The units of one layer. Unit k is entry k along the given axis of each tensor."""

    layer: Layer
    slices: dict[str, int] = field(default_factory=dict)
    """State-dict keys, which a repair writes."""
    parts: dict[int, int] = field(default_factory=dict)
    """The fixed steps that the forward pass reads for them, with BatchNorm folded in."""
    weights: dict[int, int] = field(default_factory=dict)
    """The fixed steps of their weights alone, unfolded."""


def require_weights(network: Network) -> None:
    """Refuse a network whose weights were all recorded as constants, which cannot be matched between stages."""
    if not network.state:
        raise NotApplicableError(
            "The forward pass reads nothing of the model's state dict, so no weight can be followed from stage to "
            "stage. Record the module that holds the weights."
        )


def find_layer_filters(network: Network, layers: Sequence[Layer]) -> list[LayerFilters]:
    """One entry for each layer."""
    require_weights(network)
    program, nodes = network.program, network.graph.nodes
    readers = defaultdict(list)
    for index, node in enumerate(nodes):
        for source in node.inputs():
            readers[source].append(index)
    found = {layer.calls[0].step: LayerFilters(layer) for layer in layers}
    second_factors = set()

    def claim(units: LayerFilters, step: int, axis: int, inputs: slice) -> None:
        for source in nodes[step].inputs()[inputs]:
            if source not in program.per_batch:
                units.slices.update(_slices(network, source, axis, units.layer.filters))
        parts = (source for source in program.steps[step].inputs[inputs] if source not in program.per_batch)
        units.parts.update(dict.fromkeys(parts, axis))

    for first, units in found.items():
        window = units.layer.calls[0].window
        if first in second_factors or (window and window.transposed and window.groups > 1):
            continue
        axis = units.weights[program.weighted[first]] = int(bool(window and window.transposed))
        for call in units.layer.calls:
            claim(units, call.step, axis, slice(1, 2))
            claim(units, call.step, 0, slice(2, None))
            for reader in readers[call.step]:
                if nodes[reader].name == "batch_norm" and (window or call.outer * call.inner == 1):
                    claim(units, reader, 0, slice(1, None))
        if (second := _second_factor(network, nodes[first], first, readers[first])) in found:
            second_factors.add(second)
            claim(units, second, 1, slice(1, 2))
            units.weights[program.weighted[second]] = 1
    return list(found.values())


def by_unit(values: Tensor, axis: int) -> Tensor:
    """`[unit]`: the sum of a tensor over each unit's slice."""
    return values.movedim(axis, 0).reshape(values.shape[axis], -1).sum(dim=1, dtype=torch.float64)


def copy_shared_weights(later: State, source: State) -> dict[str, Tensor]:
    """The floating-point tensors of `source` at the sizes of `later`. What only the later one has stays its own."""
    grafted = {}
    for key, tensor in later.items():
        if (shared := shared_part(key, [later, source])) is not None:
            grafted[key] = source[key]
            if source[key].shape != tensor.shape:
                grafted[key] = tensor.clone()
                grafted[key][shared] = source[key][shared].to(tensor)
    return grafted


def restored(
    state: State, units: Sequence[LayerFilters], sources: Sequence[State], chosen: np.ndarray
) -> dict[str, Tensor]:
    """The tensors of `state` that change when each unit is taken from `sources[chosen[unit]]`, or kept for -1."""
    changed: dict[str, Tensor] = {}
    for entry, picks in zip(units, np.split(chosen, np.cumsum([u.layer.filters for u in units])[:-1]), strict=True):
        for source in np.unique(picks[picks >= 0]):
            own = {key: state[key] for key in entry.slices if key in state}
            for key, values in copy_shared_weights(own, sources[source]).items():
                target = changed[key] = changed[key] if key in changed else state[key].clone()
                rows = torch.from_numpy(np.flatnonzero(picks == source)).to(target.device)
                target.index_copy_(entry.slices[key], rows, values.to(target).index_select(entry.slices[key], rows))
    return changed


def source_keys(network: Network, step: int) -> Iterator[str]:
    """The state-dict keys from which a fixed step is computed."""
    steps = network.program.steps
    for index in _depth_first(step, lambda index: steps[index].inputs):
        if steps[index].name in ("parameter", "buffer"):
            yield steps[index].args[0]


def _slices(network: Network, step: int, axis: int, count: int) -> Iterator[tuple[str, int]]:
    """The keys behind a fixed step that keep its units apart, as `weight` and `mask` do in their product."""
    steps, ndim = network.program.steps, getattr(network.fixed[step], "ndim", None)

    def holds_units(index: int, axis: int) -> bool:
        value = network.fixed[index]
        return isinstance(value, Tensor) and value.ndim == ndim and value.shape[axis : axis + 1] == (count,)

    def inputs(place: tuple[int, int]) -> list[tuple[int, int]]:
        index, axis = place
        axis = 1 - axis if steps[index].name == "t" else axis
        return [(earlier, axis) for earlier in steps[index].inputs if holds_units(earlier, axis)]

    if holds_units(step, axis):
        for index, own_axis in _depth_first((step, axis), inputs):
            if steps[index].name in ("parameter", "buffer"):
                yield steps[index].args[0], own_axis


def _depth_first(start: Vertex, inputs: Callable[[Vertex], Sequence[Vertex]]) -> Iterator[Vertex]:
    """`start` and all that it is computed from, each once. Every residual connection doubles the paths to a step."""
    visited = set()
    waiting = [start]
    while waiting:
        vertex = waiting.pop()
        if vertex not in visited:
            visited.add(vertex)
            yield vertex
            waiting.extend(reversed(inputs(vertex)))


def _second_factor(network: Network, first: Node, step: int, readers: list[int]) -> int:
    """The linear step that alone reads a narrow linear step without a bias, or -1."""
    program = network.program
    if first.name != "linear" or len(first.inputs()) > 2 or len(readers) != 1 or readers[0] not in program.weighted:
        return -1
    down, up = (network.fixed[program.weighted[index]] for index in (step, readers[0]))
    return readers[0] if up.ndim == 2 and len(down) < min(down.shape[1], len(up)) else -1
