"""Finds the tensors that make up each filter."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kdrift_core.network.execute import Network
from kdrift_core.network.graph import Node
from kdrift_core.network.inspect.layers import Layer
from kdrift_core.network.inspect.state_keys import filter_keys, require_weights


@dataclass
class LayerFilters:
    """The units of one layer. Unit k is entry k along the given axis of each tensor."""

    layer: Layer
    key_axes: dict[str, int] = field(default_factory=dict)
    """State-dict keys, which a repair writes."""
    step_axes: dict[int, int] = field(default_factory=dict)
    """The fixed steps that the forward pass reads for them, with BatchNorm folded in."""
    weight_axes: dict[int, int] = field(default_factory=dict)
    """The fixed steps of their weights alone, unfolded."""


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
                units.key_axes.update(filter_keys(network, source, axis, units.layer.filters))
        parts = (source for source in program.steps[step].inputs[inputs] if source not in program.per_batch)
        units.step_axes.update(dict.fromkeys(parts, axis))

    for first, units in found.items():
        window = units.layer.calls[0].window
        if first in second_factors or (window and window.transposed and window.groups > 1):
            continue
        axis = units.weight_axes[program.weighted[first]] = int(bool(window and window.transposed))
        for call in units.layer.calls:
            claim(units, call.step, axis, slice(1, 2))
            claim(units, call.step, 0, slice(2, None))
            for reader in readers[call.step]:
                if nodes[reader].name == "batch_norm" and (window or call.outer * call.inner == 1):
                    claim(units, reader, 0, slice(1, None))
        if (second := _second_factor(network, nodes[first], first, readers[first])) in found:
            second_factors.add(second)
            claim(units, second, 1, slice(1, 2))
            units.weight_axes[program.weighted[second]] = 1
    return list(found.values())


def sum_by_filter(values: Tensor, axis: int) -> Tensor:
    """`[unit]`: the sum of a tensor over each unit's slice."""
    return values.movedim(axis, 0).reshape(values.shape[axis], -1).sum(dim=1, dtype=torch.float64)


def _second_factor(network: Network, first: Node, step: int, readers: list[int]) -> int:
    """The linear step that alone reads a narrow linear step without a bias, or -1."""
    program = network.program
    if first.name != "linear" or len(first.inputs()) > 2 or len(readers) != 1 or readers[0] not in program.weighted:
        return -1
    down, up = (network.fixed[program.weighted[index]] for index in (step, readers[0]))
    return readers[0] if up.ndim == 2 and len(down) < min(down.shape[1], len(up)) else -1
