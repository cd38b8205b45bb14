"""Traces a fixed step back to the state dict."""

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


def source_keys(network: Network, step: int) -> Iterator[str]:
    """The state-dict keys from which a fixed step is computed."""
    steps = network.program.steps
    for index in _depth_first(step, lambda index: steps[index].inputs):
        if steps[index].name in ("parameter", "buffer"):
            yield steps[index].args[0]


def filter_keys(network: Network, step: int, axis: int, count: int) -> Iterator[tuple[str, int]]:
    """The keys behind a fixed step that keep its units apart, as `weight` and `mask` do in their product."""
    steps, ndim = network.program.steps, getattr(network.fixed[step], "ndim", None)

    def holds_units(index: int, axis: int) -> bool:
        value = network.fixed[index]
        return isinstance(value, Tensor) and value.ndim == ndim and value.shape[axis : axis + 1] == (count,)

    def inputs(place: tuple[int, int]) -> list[tuple[int, int]]:
        index, axis = place
        axis = 1 - axis if steps[index].name == "t" else axis
        return [(earlier, axis) for earlier in steps[index].inputs if holds_units(earlier, axis)]

    if holds_units(step, axis):
        for index, own_axis in _depth_first((step, axis), inputs):
            if steps[index].name in ("parameter", "buffer"):
                yield steps[index].args[0], own_axis


def _depth_first(start: Vertex, inputs: Callable[[Vertex], Sequence[Vertex]]) -> Iterator[Vertex]:
    """`start` and all that it is computed from, each once. Every residual connection doubles the paths to a step."""
    visited = set()
    waiting = [start]
    while waiting:
        vertex = waiting.pop()
        if vertex not in visited:
            visited.add(vertex)
            yield vertex
            waiting.extend(reversed(inputs(vertex)))
