"""Finds the tensors of the state dict from which a fixed step, such as `weight * mask`, is computed."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from torch import Tensor

from kdrift_core.errors import NotApplicableError
from kdrift_core.network.execute import Network

Vertex = TypeVar("Vertex")


def require_weights(network: Network) -> None:
    """Refuse a network whose weights were all recorded as constants, which cannot be matched between stages."""
    if not network.state:
        raise NotApplicableError(
            "The forward pass reads nothing of the model's state dict, so no weight can be followed from stage to "
            "stage. Record the module that holds the weights."
        )


def source_steps(network: Network, step: int) -> Iterator[int]:
    """The steps that supply the stored tensors, constants included, from which a fixed step is computed."""
    steps = network.program.steps
    return (index for index in _depth_first(step, lambda index: steps[index].inputs) if steps[index].function is None)


def source_keys(network: Network, step: int) -> Iterator[str]:
    """The state-dict keys from which a fixed step is computed."""
    for index in source_steps(network, step):
        key = network.program.steps[index].state_key
        if key is not None:
            yield key


def keys_in_order_of_use(network: Network) -> list[str]:
    """The state-dict keys, in the order in which the forward pass first uses them on a batch."""
    program = network.program
    read = (source for index in program.order for source in program.steps[index].inputs)
    fixed = (source for source in read if source not in program.per_batch)
    return list(dict.fromkeys(key for source in fixed for key in source_keys(network, source)))


def filter_keys(network: Network, step: int, axis: int, filters: int) -> Iterator[tuple[str, int]]:
    """The keys behind a fixed step that have a slice for each of its filters, and the axis of those slices.

    The step's own filters lie along `axis`. For `weight * mask`, both keys are found. A shared scalar factor is not.
    """
    steps = network.program.steps
    ndim = getattr(network.fixed[step], "ndim", None)

    def has_filter_axis(index: int, axis: int) -> bool:
        value = network.fixed[index]
        return isinstance(value, Tensor) and value.ndim == ndim and value.shape[axis : axis + 1] == (filters,)

    def inputs(vertex: tuple[int, int]) -> list[tuple[int, int]]:
        index, axis = vertex
        if steps[index].name == "t":
            # A transpose swaps the two axes.
            axis = 1 - axis
        return [(earlier, axis) for earlier in steps[index].inputs if has_filter_axis(earlier, axis)]

    if has_filter_axis(step, axis):
        for index, own_axis in _depth_first((step, axis), inputs):
            key = steps[index].state_key
            if key is not None:
                yield key, own_axis


def _depth_first(start: Vertex, inputs: Callable[[Vertex], Sequence[Vertex]]) -> Iterator[Vertex]:
    """`start` and all that it is computed from. Each is visited once, since residual connections multiply the paths."""
    visited = set()
    waiting = [start]
    while waiting:
        vertex = waiting.pop()
        if vertex not in visited:
            visited.add(vertex)
            yield vertex
            waiting.extend(reversed(inputs(vertex)))
