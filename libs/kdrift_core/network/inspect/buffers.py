"""Tells a network's buffers apart. Running statistics can be interpolated like weights, and masks cannot."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from kdrift_core.network.execute import Network

_TRAINING_ARGUMENT = 5
"""The position of `training` among the arguments of `aten.batch_norm`."""


def statistics_keys(network: Network) -> dict[int, list[str]]:
    """For each BatchNorm step whose running statistics are in the state dict, the keys of its mean and variance."""
    nodes = network.graph.nodes
    found = {}
    for step, node in enumerate(nodes):
        if node.name == "batch_norm" and not node.args[_TRAINING_ARGUMENT]:
            sources = [nodes[index] for index in node.inputs()[-2:]]
            if all(source.op in ("parameter", "buffer") for source in sources):
                found[step] = [str(source.args[0]) for source in sources]
    return found


def mask_keys(network: Network, states: Sequence[Mapping[str, Tensor]]) -> set[str]:
    """The buffers that are masks: they take only two values in all these states, such as 0 and 1, or 0 and -inf."""
    statistics = {key for keys in statistics_keys(network).values() for key in keys}
    found = set()
    for key in set(network.graph.keys("buffer")) - statistics:
        values = [state[key].cpu().float().flatten() for state in states if key in state]
        if network.state[key].numel() > 1 and len(torch.cat(values).unique()) <= 2:
            found.add(key)
    return found
