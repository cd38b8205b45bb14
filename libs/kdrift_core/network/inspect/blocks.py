"""Groups the state dict into the head and a few blocks."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.buffers import mask_keys
from kdrift_core.network.inspect.layers import Layer
from kdrift_core.network.inspect.state_keys import keys_in_order_of_use, source_keys


def head_keys(network: Network, layers: Sequence[Layer]) -> set[str]:
    """The keys that the head and the steps after it read. Without a head, the keys read after the last layer."""
    program = network.program
    head = {call.step for layer in layers if layer.is_head for call in layer.calls}
    last_layer = {layers[-1].calls[-1].step} if layers and not head else set()
    for index in program.order:
        if (head | last_layer).intersection(program.steps[index].inputs):
            head.add(index)
    fixed = {source for index in head for source in program.steps[index].inputs} - program.per_batch
    return {key for step in fixed for key in source_keys(network, step)}


def find_blocks(network: Network, head: set[str], most: int) -> dict[str, list[str]]:
    """Split the keys outside the `head` into at most `most` consecutive blocks, along the user's own modules.

    A block of several modules is named after its first and last, as in "conv1 to layer1.1".
    """
    keys = [key for key in keys_in_order_of_use(network) if key not in head]
    masks = mask_keys(network, [network.state])

    def has_weight_matrix(module: str) -> bool:
        own = (key for key in keys if key == module or key.startswith(f"{module}."))
        return any(network.state[key].ndim >= 2 and key not in masks for key in own)

    modules: dict[str, list[str]] = defaultdict(list)
    for key in keys:
        module = _module_of(key)
        if modules and module not in modules and not has_weight_matrix(module):
            # A module with only vectors or masks, such as a normalisation, joins the module before it.
            module = next(reversed(modules))
        modules[module].append(key)

    blocks = {}
    for names in np.array_split(list(modules), most):
        if names.size:
            title = str(names[0]) if names.size == 1 else f"{names[0]} to {names[-1]}"
            blocks[title] = [key for name in names.tolist() for key in modules[name]]
    return blocks


def _module_of(key: str) -> str:
    """A key's path up to its first number, as in `layer2.1` or `blocks.7`. Without a number, the tensor's module."""
    parts = key.split(".")
    for position, part in enumerate(parts):
        if part.isdigit():
            return ".".join(parts[: position + 1])
    return ".".join(parts[:-1] or parts)
