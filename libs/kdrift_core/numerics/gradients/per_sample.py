"""The size of each sample's own weight gradient: for each filter (Eq. 4 and 5), or squared for the Fisher information.

    saliency[n, k] = mean over the weights w of filter k of |d loss[n] / dw|

One backward pass gives every sample's gradient at a layer's output, and a sample's weight gradient is the product of
that and the layer's input (Goodfellow, 2015). Weight gradients are large, so they are computed for a few samples at a
time and reduced at once. The backward pass of the saliency computes them again instead of storing them.

Inputs and output gradients are `[sample, row, *space, channel]`. A row is, for example, a token, and a linear layer has
no space axes. Weight gradients are `[sample, filter, weight]`.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from kdrift_core.numerics.gradients.patches import Window
from kdrift_core.numerics.gradients.products import linear, uses_onednn
from kdrift_core.numerics.gradients.weight_gradients import AsGroupedConvolution, AsMatrixProduct

NARROW = 64
"""On a CPU, a convolution with fewer filters than this is quicker as a grouped convolution than as a product."""
_FLOAT_BYTES = 4


@dataclass(frozen=True)
class WeightUse:
    """One application of a weight: its input, the gradient at its output, and its window if it is a convolution."""

    input: Tensor
    output_gradient: Tensor
    window: Window | None

    @property
    def is_outer_product(self) -> bool:
        """Whether a sample's weight gradient is the upstream product of one input vector and one output vector.

        The absolute values and squares of such a gradient follow from the two vectors, without computing the matrix.
        """
        pointwise = self.window is None or (math.prod(self.window.kernel) == 1 and self.window.groups == 1)
        return pointwise and all(part[0].numel() == part.shape[-1] for part in (self.input, self.output_gradient))


def mean_absolute_gradient(uses: list[WeightUse], block_bytes: int) -> Tensor:
    """`saliency[sample, filter]` for one layer. It can be differentiated once.

    If the weight has several uses, their gradients are summed before the absolute value is taken. `block_bytes` is the
    size to aim at for intermediate tensors.
    """
    if len(uses) == 1 and uses[0].is_outer_product:
        return uses[0].output_gradient.flatten(1).abs() * uses[0].input.flatten(1).abs().mean(dim=1, keepdim=True)
    tensors = [tensor for use in uses for tensor in (use.input, use.output_gradient)]
    return _MeanAbsolute.apply([use.window for use in uses], block_bytes, *tensors)


def summed_squared_gradient(use: WeightUse, block_bytes: int) -> Tensor:
    """`[filter, weight]`: the samples' squared weight gradients, summed.

    Within a filter, a convolution's weights are in the order `[*kernel, channel]`.
    """
    if use.is_outer_product:
        return linear(use.output_gradient.flatten(1).square().T, use.input.flatten(1).square().T)
    chunks = _chunks([use.window], block_bytes, (use.input, use.output_gradient))
    return reduce(Tensor.add_, (part.square_().sum(dim=0) for _, _, parts in chunks for part in parts))


def _chunks(
    windows: list[Window | None], block_bytes: int, tensors: tuple[Tensor, ...]
) -> Iterator[tuple[slice, list[AsMatrixProduct | AsGroupedConvolution], Iterable[Tensor]]]:
    """Work through the samples a few at a time. `tensors` holds each use's input and output gradient in turn.

    Yields the slice of the samples, an object for each use, and the samples' weight gradients in consecutive parts.
    """
    inputs = tensors[0::2]
    gradients = tensors[1::2]
    kind, numbers_per_sample = _choose_method(inputs[0], gradients[0], windows)
    size = max(block_bytes // (_FLOAT_BYTES * numbers_per_sample), 1)
    for start in range(0, len(inputs[0]), size):
        rows = slice(start, start + size)
        uses = [
            kind(x[rows], gradient[rows], window)
            for x, gradient, window in zip(inputs, gradients, windows, strict=True)
        ]
        if len(uses) == 1:
            yield rows, uses, uses[0].weight_gradients()
        else:
            yield rows, uses, [torch.stack([torch.cat([*use.weight_gradients()]) for use in uses]).sum(dim=0)]


def _choose_method(
    x: Tensor, gradient: Tensor, windows: list[Window | None]
) -> tuple[type[AsMatrixProduct | AsGroupedConvolution], int]:
    """How to compute a layer's weight gradients, and about how many numbers that holds in memory for each sample."""
    window = windows[0]
    kernel_size = math.prod(window.kernel) if window else 1
    groups = window.groups if window else 1
    filters = gradient.shape[-1]
    weights_per_filter = x.shape[-1] * kernel_size // groups
    positions = gradient[0].numel() // filters
    is_narrow = x.is_cpu and filters < NARROW and kernel_size > 1
    if window and (groups > 1 or window.transposed or is_narrow):
        return AsGroupedConvolution, x[0].numel() + gradient[0].numel() + 4 * filters * weights_per_filter
    if len(windows) == 1 and uses_onednn(x, positions * filters * weights_per_filter):
        # oneDNN gives one sample's weight gradient at a time, so only the patches take memory.
        return AsMatrixProduct, weights_per_filter * positions
    return AsMatrixProduct, weights_per_filter * (positions + filters)


class _MeanAbsolute(torch.autograd.Function):
    """`mean_absolute_gradient`, with a backward pass that computes the weight gradients again."""

    @staticmethod
    def forward(context: Any, windows: list[Window | None], block_bytes: int, *tensors: Tensor) -> Tensor:
        context.windows = windows
        context.block_bytes = block_bytes
        context.save_for_backward(*tensors)
        chunks = _chunks(windows, block_bytes, tensors)
        return torch.cat([part.abs_().mean(dim=2) for _, _, parts in chunks for part in parts])

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        tensors = context.saved_tensors
        found = [torch.empty_like(tensor) for tensor in tensors]
        for rows, uses, parts in _chunks(context.windows, context.block_bytes, tensors):
            weights: Iterable[Tensor] = _signed(parts, upstream[rows, :, None])
            if len(uses) > 1:
                weights = list(weights)
            for index, use in enumerate(uses):
                found[2 * index][rows], found[2 * index + 1][rows] = use.adjoint(weights)
        return None, None, *found


def _signed(parts: Iterable[Tensor], upstream: Tensor) -> Iterator[Tensor]:
    """The backward pass of `part.abs().mean(dim=2)` for each part, given `upstream[sample, filter, 1]`."""
    for part in parts:
        yield part.sign_().mul_(upstream[: len(part)] / part.shape[2])
        upstream = upstream[len(part) :]
