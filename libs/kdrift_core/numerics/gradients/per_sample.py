"""The size of each sample's own weight gradient: filter by filter (Eq. 4 and 5), or squared for the Fisher.

    v[n, k] = mean over the weights w of filter k of |d loss[n] / dw|

One backward pass gives every sample's gradient at a layer's output. Its weight gradient is bilinear in that and the
layer's input. It is formed for a few samples at a time and reduced at once; the derivative of `v` forms it again
rather than keep it.

Inputs and output gradients are `[sample, row, *space, channel]`; a linear layer has no space. Weight gradients are
`[sample, filter, weight]`.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from kdrift_core.numerics.gradients.patches import Window
from kdrift_core.numerics.gradients.products import linear, product, products, uses_onednn

NARROW = 64
"""On a CPU, a convolution with fewer filters than this is quicker as a grouped convolution than as a product."""


@dataclass(frozen=True)
class WeightUse:
    """One use of a weight."""

    input: Tensor
    output_gradient: Tensor
    window: Window | None

    @property
    def is_outer_product(self) -> bool:
        """With one vector a sample the weight gradient is one, and its absolute value and its square factorise."""
        pointwise = self.window is None or (math.prod(self.window.kernel) == 1 and self.window.groups == 1)
        return pointwise and all(part[0].numel() == part.shape[-1] for part in (self.input, self.output_gradient))


def mean_absolute_gradient(uses: list[WeightUse], block_bytes: int) -> Tensor:
    """`v[sample, filter]` for one layer, with a first derivative. A weight used twice sums its gradients first."""
    if len(uses) == 1 and uses[0].is_outer_product:
        return uses[0].output_gradient.flatten(1).abs() * uses[0].input.flatten(1).abs().mean(dim=1, keepdim=True)
    tensors = [tensor for use in uses for tensor in (use.input, use.output_gradient)]
    return _MeanAbsolute.apply([use.window for use in uses], block_bytes, *tensors)


def summed_squared_gradient(use: WeightUse, block_bytes: int) -> Tensor:
    """`[filter, weight]`: the sum over the samples. A convolution's weights are in the order `[*kernel, channel]`."""
    if use.is_outer_product:
        return linear(use.output_gradient.flatten(1).square().T, use.input.flatten(1).square().T)
    chunks = _chunks([use.window], block_bytes, (use.input, use.output_gradient))
    return reduce(Tensor.add_, (part.square_().sum(dim=0) for _, _, parts in chunks for part in parts))


class _Product:
    """The weight gradient as the output gradient times the matrix of input patches."""

    def __init__(self, x: Tensor, gradient: Tensor, window: Window | None) -> None:
        self.window, self.shapes = window, (x.shape, gradient.shape)
        self.left = gradient.flatten(1, -2)
        patches = window.patches(x.flatten(0, 1), tuple(gradient.shape[2:-1])) if window else x
        self.patch_shape, self.right = patches.shape, patches.reshape(*self.left.shape[:2], -1)

    def weight_gradients(self) -> Iterable[Tensor]:
        return products(self.left.mT, self.right)

    def adjoint(self, weights: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """The derivatives of `sum(weights * weight_gradients)` by the input and by the output gradient."""
        inputs, gradients, start = [], [], 0
        for part in weights:
            rows, start = slice(start, start + len(part)), start + len(part)
            inputs.append(product(self.left[rows], part))
            gradients.append(product(self.right[rows], part.mT))
        x = torch.cat(inputs).view(self.patch_shape)
        if self.window:
            x = self.window.spread(x, tuple(self.shapes[0][2:-1]))
        return x.reshape(self.shapes[0]), torch.cat(gradients).view(self.shapes[1])


class _Grouped:
    """The weight gradient of one convolution in which each sample is a group of its own."""

    def __init__(self, x: Tensor, gradient: Tensor, window: Window | None) -> None:
        assert window is not None
        self.count, self.filters, self.window = len(x), gradient.shape[-1], window
        self.x, self.gradient = (t.movedim(0, -2).flatten(-2).contiguous().movedim(-1, 1) for t in (x, gradient))
        first, second = (self.x, self.gradient) if window.transposed else (self.gradient, self.x)
        self.groups, self.arguments = self.count * window.groups, window.arguments(self.count)
        self.shape = (first.shape[1], *window.kernel, second.shape[1] // self.groups)

    def weight_gradients(self) -> Iterable[Tensor]:
        found = self._backward(self.x.new_empty(self.shape).movedim(-1, 1), wanted=1).movedim(1, -1)
        if self.window.transposed:
            # Its filters are on the weight's second axis.
            found = found.reshape(self.groups, -1, self.shape[-1]).mT
        return [found.reshape(self.count, self.filters, -1)]

    def adjoint(self, weights: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        (weight,) = weights
        if self.window.transposed:
            weight = weight.reshape(self.groups, self.shape[-1], -1).mT
        weight = weight.reshape(self.shape).movedim(-1, 1)
        parts = self._backward(weight, wanted=0), torch.convolution(self.x, weight, None, *self.arguments)
        x, gradient = (part.movedim(1, -1).unflatten(-1, (self.count, -1)).movedim(-2, 0) for part in parts)
        return x, gradient

    def _backward(self, weight: Tensor, wanted: int) -> Tensor:
        mask = [index == wanted for index in range(3)]
        return torch.ops.aten.convolution_backward(self.gradient, self.x, weight, None, *self.arguments, mask)[wanted]


def _chunks(
    windows: list[Window | None], block_bytes: int, tensors: tuple[Tensor, ...]
) -> Iterator[tuple[slice, list[_Product | _Grouped], Iterable[Tensor]]]:
    """A few samples at a time: which they are, the layer's uses on them, and their weight gradients in parts."""
    x, gradient, window = tensors[0], tensors[1], windows[0]
    taps, groups = (math.prod(window.kernel), window.groups) if window else (1, 1)
    filters, columns = gradient.shape[-1], x.shape[-1] * taps // groups
    places = gradient[0].numel() // filters
    narrow = x.is_cpu and filters < NARROW and taps > 1
    kind: type[_Product | _Grouped] = _Product
    if window and (groups > 1 or window.transposed or narrow):
        kind, numbers = _Grouped, x[0].numel() + gradient[0].numel() + 4 * filters * columns
    elif len(windows) == 1 and uses_onednn(x, places * filters * columns):
        numbers = columns * places
    else:
        numbers = columns * (places + filters)
    for start in range(0, len(x), size := max(block_bytes // (4 * numbers), 1)):
        rows = slice(start, start + size)
        uses = [kind(tensors[2 * i][rows], tensors[2 * i + 1][rows], each) for i, each in enumerate(windows)]
        if len(uses) == 1:
            yield rows, uses, uses[0].weight_gradients()
        else:
            yield rows, uses, [torch.stack([torch.cat([*use.weight_gradients()]) for use in uses]).sum(dim=0)]


class _MeanAbsolute(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, windows: list[Window | None], block_bytes: int, *tensors: Tensor) -> Tensor:
        context.windows, context.block_bytes = windows, block_bytes
        context.save_for_backward(*tensors)
        chunks = _chunks(windows, block_bytes, tensors)
        return torch.cat([part.abs_().mean(dim=2) for _, _, parts in chunks for part in parts])

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        tensors = context.saved_tensors
        found = [torch.empty_like(tensor) for tensor in tensors]
        for rows, uses, parts in _chunks(context.windows, context.block_bytes, tensors):
            weights: Iterable[Tensor] = _signed(parts, outer[rows, :, None])
            weights = weights if len(uses) == 1 else list(weights)
            for index, use in enumerate(uses):
                found[2 * index][rows], found[2 * index + 1][rows] = use.adjoint(weights)
        return None, None, *found


def _signed(parts: Iterable[Tensor], outer: Tensor) -> Iterator[Tensor]:
    """The derivative by each weight gradient."""
    for part in parts:
        yield part.sign_().mul_(outer[: len(part)] / part.shape[2])
        outer = outer[len(part) :]
