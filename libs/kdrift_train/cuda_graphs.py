"""Repeats a step on a GPU without Python. A small network's step is otherwise all launch overhead."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP = 3


class Replayed:
    """A step whose only inputs are these tensors. After a few calls, CUDA replays it for tensors of the same shapes.

    The step must launch the same kernels each time, and read nothing back to the CPU.
    """

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self._step, self._device = step, device
        self._inputs: list[Tensor] | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self, *inputs: Tensor) -> None:
        if self._device.type != "cuda":
            return self._step(*inputs)
        if self._inputs is None:
            self._inputs = [tensor.clone() for tensor in inputs]
        if any(given.shape != kept.shape for given, kept in zip(inputs, self._inputs, strict=True)):
            return self._step(*inputs)
        for given, kept in zip(inputs, self._inputs, strict=True):
            kept.copy_(given)
        self._calls += 1
        if self._calls <= _WARM_UP:
            # Lazy set-up must happen before a capture, and off the default stream.
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self._step(*self._inputs)
            torch.cuda.current_stream().wait_stream(side)
            return None
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._step(*self._inputs)
        return self._graph.replay()
