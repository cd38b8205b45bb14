"""Changes to a network that show what kind of forgetting it has: other statistics, heads, blocks and weights."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.network.edit.layer_filters import State, copy_shared_weights, source_keys
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.buffers import mask_keys, statistics_keys
from kdrift_core.network.inspect.layers import Layer
from kdrift_core.network.inspect.reach import reaching_parameters


def with_keys(network: Network, source: State, keys: Iterable[str]) -> Network:
    """The network with these tensors taken from another stage."""
    return network.with_state(copy_shared_weights({key: network.state[key] for key in keys}, source))


@torch.no_grad()
def reestimated(network: Network, batches: Iterable[Tensor]) -> Network:
    """The network with the mean of these batches' own statistics, as training would leave them."""
    unfolded, keys = network.unfolded(), statistics_keys(network)
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def normalise(step: int, args: list[Any], result: Any) -> Any:
        if step not in keys:
            return result
        mean, variance = torch.zeros_like(args[3]), torch.ones_like(args[4])
        result = functional.batch_norm(args[0], mean, variance, args[1], args[2], True, 1.0, args[7])
        for key, value in zip(keys[step], (mean, variance), strict=True):
            seen[key].append(value)
        return result

    for x in batches if keys else ():
        for batch, _ in unfolded.batches(x, len(x)):
            unfolded(batch, normalise)
    return network.with_state({key: torch.stack(values).mean(dim=0) for key, values in seen.items()})


def head_keys(network: Network, layers: Sequence[Layer]) -> set[str]:
    """The keys that the forward pass reads from the head on; without a head, after the last layer."""
    program = network.program
    after = {call.step for layer in layers if layer.is_head for call in layer.calls}
    last = {layers[-1].calls[-1].step} if layers and not after else set()
    for index in program.order:
        if (after | last).intersection(program.steps[index].inputs):
            after.add(index)
    fixed = {source for index in after for source in program.steps[index].inputs} - program.per_batch
    return {key for step in fixed for key in source_keys(network, step)}


def with_old_head(network: Network, source: State, keys: set[str], columns: list[int], x: Tensor) -> Network:
    """The network with those elements of the head that feed these output columns taken from another stage."""
    own = reaching_parameters(Network(network.program, network.state, network.constants, columns), x)
    old = copy_shared_weights({key: network.state[key] for key in keys}, source)
    return network.with_state(
        {
            key: torch.where(own[key], network.place(v), network.state[key]) if key in own else v
            for key, v in old.items()
        }
    )


def blocks(network: Network, head: set[str], most: int) -> dict[str, list[str]]:
    """The keys before the head, in up to `most` consecutive groups that follow the user's own modules."""
    program, keys = network.program, dict[str, None]()
    for index in program.order:
        for source in program.steps[index].inputs:
            if source not in program.per_batch:
                keys.update(dict.fromkeys(key for key in source_keys(network, source) if key not in head))
    groups: dict[str, list[str]] = defaultdict(list)
    masks = mask_keys(network, [network.state])
    for key in keys:
        # A block is a path up to its first number, as in `layer2.1` or `blocks.7`; else the tensor's own module.
        parts = key.split(".")
        end = next((place + 1 for place, part in enumerate(parts) if part.isdigit()), max(len(parts) - 1, 1))
        name = ".".join(parts[:end])
        # A normalisation, a token or a mask by itself goes with the block before it.
        alone = (
            groups
            and name not in groups
            and all(
                network.state[other].ndim < 2 or other in masks
                for other in keys
                if other == name or other.startswith(f"{name}.")
            )
        )
        groups[next(reversed(groups)) if alone else name].append(key)
    named = [part.tolist() for part in np.array_split(list(groups), most) if part.size]
    return {" to ".join(dict.fromkeys([p[0], p[-1]])): [key for name in p for key in groups[name]] for p in named}


def randomised(network: Network, seed: int) -> Network:
    """The network with Gaussian noise of the same size in place of each weight matrix and kernel."""
    generator, changes = torch.Generator().manual_seed(seed), {}
    for key in network.graph.keys("parameter"):
        if (weight := network.state[key]).ndim > 1 and weight.is_floating_point():
            changes[key] = torch.randn(weight.shape, generator=generator) * float(weight.square().mean().sqrt())
    return network.with_state(changes)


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
