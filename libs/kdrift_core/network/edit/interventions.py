"""Changes to a network that show what kind of forgetting it has: other statistics, heads, blocks and weights."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.network.edit.shared_weights import copy_shared_weights
from kdrift_core.network.execute import Network, State
from kdrift_core.network.inspect.buffers import statistics_keys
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


def randomised(network: Network, seed: int) -> Network:
    """The network with Gaussian noise of the same size in place of each weight matrix and kernel."""
    generator, changes = torch.Generator().manual_seed(seed), {}
    for key in network.graph.keys("parameter"):
        if (weight := network.state[key]).ndim > 1 and weight.is_floating_point():
            changes[key] = torch.randn(weight.shape, generator=generator) * float(weight.square().mean().sqrt())
    return network.with_state(changes)
