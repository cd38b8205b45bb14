"""Gradients with respect to tensors that may not affect the result."""

from collections.abc import Sequence

import torch
from torch import Tensor


def gradients_or_zeros(
    result: Tensor, sources: Sequence[Tensor], weights: Tensor | None = None, *, create_graph: bool = False
) -> tuple[Tensor, ...]:
    """`torch.autograd.grad` with `materialize_grads=True`, which torch 2.0 lacks."""
    found = torch.autograd.grad(result, sources, weights, create_graph=create_graph, allow_unused=True)
    return tuple(
        torch.zeros_like(source, requires_grad=create_graph) if gradient is None else gradient
        for source, gradient in zip(sources, found, strict=True)
    )
