"""Runs a training step as a CUDA graph. Otherwise a small network's step is mostly spent on launching kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 3


class CudaGraphStep:
    """Wraps a step function. After a few ordinary calls, it captures the step as a CUDA graph, and then replays that.

    The step must launch the same kernels each time, and copy nothing to the CPU. It is called in the ordinary way on a
    CPU, and for inputs whose shapes differ from those of the first call.
    """

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self._step = step
        self._device = device
        self._inputs: list[Tensor] | None = None
        """A graph reads from fixed addresses, so each call's inputs are copied into these tensors."""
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
        if self._calls <= _WARM_UP_CALLS:
            # PyTorch requires that lazy initialisation happens before the capture, and on a side stream.
            side_stream = torch.cuda.Stream()
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream):
                self._step(*self._inputs)
            torch.cuda.current_stream().wait_stream(side_stream)
            return None
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._step(*self._inputs)
        return self._graph.replay()
