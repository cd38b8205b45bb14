"""The outputs of each layer's filters on one batch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.layers import Layer


def reduce_layers(
    network: Network, layers: list[Layer], x: Tensor, reduce: Callable[[Tensor], Tensor], *, used_only: bool = False
) -> list[Tensor]:
    """Reduce each layer's `outputs[filter, sample, feature]` as soon as they are whole, and let them go."""
    parts = list(network.batches(x, len(x)))
    owners = {call.step: (index, call) for index, layer in enumerate(layers) for call in layer.calls}
    outputs: dict[int, list[Tensor]] = defaultdict(list)
    reduced = {}

    def watch(step: int, args: list[Any], result: Any) -> Any:
        if step in owners:
            index, call = owners[step]
            outputs[step].append(call.by_sample(result).flatten(1, -2).movedim(2, 0))
            if call is layers[index].calls[-1] and len(outputs[step]) == len(parts):
                uses = [_joined(outputs.pop(use.step), dim=1)[:, : len(x)] for use in layers[index].calls]
                whole = _joined(uses, dim=2)
                reduced[index] = reduce(whole[layers[index].used] if used_only else whole)
        return result

    for batch, _ in parts:
        network(batch, watch)
    return [reduced[index] for index in range(len(layers))]


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=dim)


def head_input(network: Network, layers: Sequence[Layer], x: Tensor) -> Tensor:
    """`[sample, feature]`: what enters the head, or without one leaves the last layer, averaged over any space."""
    calls = {call.step: call for layer in layers if layer.is_head for call in layer.calls}
    inputs = {network.program.steps[step].inputs[0]: call for step, call in calls.items()}
    wanted = {call.step: call for call in inputs.values()} or {call.step: call for call in layers[-1].calls[-1:]}
    parts = []

    def watch(step: int, args: list[Any], result: Any) -> Any:
        if step in wanted:
            parts.append(wanted[step].by_sample(args[0] if calls else result).flatten(1, -2).mean(dim=1))
        return result

    network(x, watch)
    return torch.cat(parts, dim=1)
