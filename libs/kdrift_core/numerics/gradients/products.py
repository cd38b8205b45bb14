"""Linear and convolution layers that use the quickest kernel available, also in their derivatives.

On an x86 CPU, matrix products go through oneDNN. Torch's default, MKL, runs at half that speed on AMD's cores.
"""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.base.extras import release

_ONEDNN = (
    release(torch.__version__) >= (2, 1)
    and torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)
_MIN_MULTIPLICATIONS = 2**20
"""For a smaller product, the overhead of calling oneDNN outweighs its speed."""


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, with derivatives of any order."""
    plain = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
    if plain and x.ndim > 1 and uses_onednn(x, x.numel() * len(weight)):
        return _Linear.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    """`torch.convolution`. On a CPU, a 1x1 convolution is computed as a linear layer where that is quicker or safer."""
    stride, padding, _, transposed, _, groups = window
    pointwise = x.is_cpu and weight[0, 0].numel() == groups == 1 and not transposed and not any(padding)
    # For a strided 1x1 convolution with few channels, oneDNN's weight gradient writes outside its memory when it has
    # several threads. So that case must not reach `torch.convolution`.
    if pointwise and (max(stride) == 1 or weight.requires_grad):
        steps = [slice(None, None, step) for _, step in zip(x.shape[2:], cycle(stride))]
        return linear(x.movedim(1, -1)[(slice(None), *steps)], weight.flatten(1), bias).movedim(-1, 1)
    is_trainable = weight.requires_grad or (bias is not None and bias.requires_grad)
    if torch.is_grad_enabled() and x.requires_grad and not is_trainable:
        return _Convolution.apply(x, weight, bias, window)
    return torch.convolution(x, weight, bias, *window)


def products(left: Tensor, right: Tensor) -> Iterable[Tensor]:
    """`left @ right` for two stacks of matrices, as consecutive parts of the resulting stack. Not differentiable."""
    if not uses_onednn(left, left.shape[1] * left.shape[2] * right.shape[2]):
        return [left @ right]
    return (_onednn(a, b, None) for a, b in zip(left.contiguous().split(1), right.mT, strict=True))


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two stacks of matrices. Not differentiable."""
    parts = list(products(left, right))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def uses_onednn(like: Tensor, multiplications: int) -> bool:
    """Whether a product of this size goes to oneDNN, which works through a stack one matrix at a time."""
    return _ONEDNN and like.is_cpu and like.dtype == torch.float32 and multiplications >= _MIN_MULTIPLICATIONS


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`."""
    # oneDNN is quick only if the weight is contiguous, or is the transpose of a contiguous matrix.
    weight = weight if weight.stride() == (1, len(weight)) else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    """oneDNN's linear layer, which has no derivative of its own. The backward pass is differentiable too."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if context.needs_input_grad[1] else None, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        for_input, for_weight, for_bias = context.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            linear(gradient, weight.T) if for_input else None,
            linear(rows.T, x.flatten(0, -2).T) if for_weight else None,
            rows.sum(dim=0) if for_bias else None,
        )


class _Convolution(torch.autograd.Function):
    """A convolution that is differentiated only with respect to its input.

    Torch's own second derivative would leave the channels-last layout. Here, this class and `_Adjoint` are each other's
    backward pass, so the layout is kept in derivatives of any order.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, window: tuple[Any, ...]) -> Tensor:
        context.fixed = (x.detach(), weight, window)
        return torch.convolution(x, weight, bias, *window)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Adjoint.apply(gradient, *context.fixed), None, None, None


class _Adjoint(torch.autograd.Function):
    """The gradient of a convolution with respect to its input. `like` gives only the input's shape and layout."""

    @staticmethod
    def forward(context: Any, gradient: Tensor, like: Tensor, weight: Tensor, window: tuple[Any, ...]) -> Tensor:
        context.fixed = (weight, None, window)
        return torch.ops.aten.convolution_backward(gradient, like, weight, None, *window, [True, False, False])[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Convolution.apply(gradient, *context.fixed), None, None, None
