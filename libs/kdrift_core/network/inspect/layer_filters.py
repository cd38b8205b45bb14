"""Finds the tensors that make up each filter, so that the filter can be blamed and restored as a whole.

A filter consists of its row of the weight, its bias, and its entries in the BatchNorm that follows. Where two linear
layers form a low-rank product, as in LoRA (Hu et al., 2021), a filter is one rank component: a row of the first layer
and a column of the second.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kdrift_core.network.execute import Network
from kdrift_core.network.graph import Node
from kdrift_core.network.inspect.layers import Layer
from kdrift_core.network.inspect.state_keys import filter_keys, require_weights

# Positions among a step's inputs. The activations come first.
_WEIGHT = slice(1, 2)
_BIAS = slice(2, None)
_BATCH_NORM_TENSORS = slice(1, None)


@dataclass
class LayerFilters:
    """Where one layer's filters are. Each dict gives an axis for some tensors, and filter k is entry k along it.

    The dicts are empty if the filters cannot be restored one by one, or if the layer is a low-rank product's second.
    """

    layer: Layer
    key_axes: dict[str, int] = field(default_factory=dict)
    """By state-dict key. A restoration writes these tensors."""
    step_axes: dict[int, int] = field(default_factory=dict)
    """By the fixed steps that the layer reads, with BatchNorm folded in. Blame is computed for these."""
    weight_axes: dict[int, int] = field(default_factory=dict)
    """By the fixed steps that give only the weights, before folding."""


def find_layer_filters(network: Network, layers: Sequence[Layer]) -> list[LayerFilters]:
    """One entry for each layer."""
    require_weights(network)
    program = network.program
    nodes = network.graph.nodes
    readers = defaultdict(list)
    for index, node in enumerate(nodes):
        for source in node.inputs():
            readers[source].append(index)
    by_first_call = {layer.calls[0].step: LayerFilters(layer) for layer in layers}
    second_factors = set()

    def add_inputs(entry: LayerFilters, step: int, inputs: slice, axis: int) -> None:
        # The graph's node has the inputs as they were before folding, and the program's step as they are after it.
        for source in nodes[step].inputs()[inputs]:
            if source not in program.per_batch:
                entry.key_axes.update(filter_keys(network, source, axis, entry.layer.filters))
        for source in program.steps[step].inputs[inputs]:
            if source not in program.per_batch:
                entry.step_axes[source] = axis

    for first, entry in by_first_call.items():
        window = entry.layer.calls[0].window
        is_transposed = window is not None and window.transposed
        # In a grouped transposed convolution, no single axis of the weight runs over the filters.
        if first in second_factors or (window and is_transposed and window.groups > 1):
            continue
        axis = 1 if is_transposed else 0
        entry.weight_axes[program.weighted[first]] = axis
        for call in entry.layer.calls:
            add_inputs(entry, call.step, _WEIGHT, axis)
            add_inputs(entry, call.step, _BIAS, axis=0)
            # BatchNorm works on axis 1. After a linear layer, that is the filter axis only with one row a sample.
            if window or call.outer * call.inner == 1:
                for reader in readers[call.step]:
                    if nodes[reader].name == "batch_norm":
                        add_inputs(entry, reader, _BATCH_NORM_TENSORS, axis=0)
        second = _second_factor(network, nodes[first], first, readers[first])
        if second is not None and second in by_first_call:
            second_factors.add(second)
            add_inputs(entry, second, _WEIGHT, axis=1)
            entry.weight_axes[program.weighted[second]] = 1
    return list(by_first_call.values())


def sum_by_filter(values: Tensor, axis: int) -> Tensor:
    """`[filter]`: the sum of each slice of `values` along the filters' axis, in float64."""
    return values.movedim(axis, 0).reshape(values.shape[axis], -1).sum(dim=1, dtype=torch.float64)


def _second_factor(network: Network, node: Node, step: int, readers: list[int]) -> int | None:
    """If `step` is the first layer of a low-rank product, the step of the second layer.

    The first layer is linear, has no bias, is read only by the second, and has fewer outputs than either side's width.
    """
    program = network.program
    has_bias = bool(node.inputs()[_BIAS])
    if node.name != "linear" or has_bias or len(readers) != 1 or readers[0] not in program.weighted:
        return None
    down = network.fixed[program.weighted[step]]
    up = network.fixed[program.weighted[readers[0]]]
    is_low_rank = up.ndim == 2 and len(down) < min(down.shape[1], len(up))
    return readers[0] if is_low_rank else None
