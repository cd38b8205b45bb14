"""Groups the state dict into the head and a few blocks."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.buffers import mask_keys
from kdrift_core.network.inspect.layers import Layer
from kdrift_core.network.inspect.state_keys import source_keys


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


def find_blocks(network: Network, head: set[str], most: int) -> dict[str, list[str]]:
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
