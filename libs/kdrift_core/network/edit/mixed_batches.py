"""Runs a batch that mixes several tasks, with BatchNorm in training mode.

Each task has its own graph. Batch statistics are right only if all tasks' samples pass through BatchNorm together. That
is possible where the graphs begin with the same steps, their *trunk*, and differ only after it, as with a head a task.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.buffers import statistics_keys
from kdrift_core.network.program import INPUT, Program


def trunk_length(networks: Sequence[Network]) -> int:
    """How many leading nodes are the same in all these networks, and read the same tensors."""
    first, *others = networks
    for index, node in enumerate(first.graph.nodes):
        for other in others:
            if other.graph.nodes[index : index + 1] != [node]:
                return index
            if node.op in ("parameter", "buffer") and first.fixed[index] is not other.fixed[index]:
                return index
            if node.op == "constant" and not torch.equal(first.fixed[index], other.fixed[index]):
                return index
    return len(first.graph.nodes)


def with_batch_statistics(network: Network) -> Program:
    """The network's program, with each BatchNorm normalising by the batch instead of by its running statistics."""
    nodes = list(network.graph.nodes)
    for step in statistics_keys(network):
        x, scale, shift, mean, variance, _, *rest = nodes[step].args
        nodes[step] = nodes[step].model_copy(update={"args": [x, scale, shift, mean, variance, True, *rest]})
    return Program(network.graph.model_copy(update={"nodes": nodes}), network.device, fold=False)


def mixed_logits(networks: Sequence[Network], inputs: Sequence[Tensor], trunk: int) -> list[Tensor]:
    """Each network's logits on its own inputs. The first `trunk` nodes run once, on all inputs together."""
    first, *others = networks
    x = first.place(torch.cat(list(inputs)))
    tails = [[step for step in network.program.order if step >= trunk] for network in others]
    needed = {network.program.output for network in others}
    for network, tail in zip(others, tails, strict=True):
        needed.update(source for step in tail for source in network.program.steps[step].inputs)
    known = {INPUT: x}

    def keep(step: int, args: list[Any], result: Any) -> Any:
        if step < trunk and step in needed:
            known[step] = result
        return result

    logits = [first(x, keep)]
    logits += [network.finish(known, len(x), tail) for network, tail in zip(others, tails, strict=True)]
    sizes = [len(part) for part in inputs]
    return [of_all.split(sizes)[index] for index, of_all in enumerate(logits)]
