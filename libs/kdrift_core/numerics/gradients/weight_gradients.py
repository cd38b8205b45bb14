"""Two ways to compute each sample's own weight gradient for one layer, and the backward pass of each.

Both take the layer's input and the gradient at its output, as `[sample, row, *space, channel]`. Both give weight
gradients as `[sample, filter, weight]`, in one or more parts that hold consecutive samples.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from kdrift_core.numerics.gradients.patches import Window
from kdrift_core.numerics.gradients.products import product, products

# Positions among the results of `aten.convolution_backward`. The third is the bias's gradient.
_INPUT_GRADIENT = 0
_WEIGHT_GRADIENT = 1


class AsMatrixProduct:
    """Multiplies each sample's output gradient by the matrix of its input patches."""

    def __init__(self, x: Tensor, gradient: Tensor, window: Window | None) -> None:
        self._window = window
        self._input_shape = x.shape
        self._output_shape = gradient.shape
        self._gradient = gradient.flatten(1, -2)
        """`[sample, position, filter]`."""
        patches = window.patches(x.flatten(0, 1), tuple(gradient.shape[2:-1])) if window else x
        self._patch_shape = patches.shape
        self._patches = patches.reshape(*self._gradient.shape[:2], -1)
        """`[sample, position, weight]`."""

    def weight_gradients(self) -> Iterable[Tensor]:
        return products(self._gradient.mT, self._patches)

    def adjoint(self, weights: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """The derivatives of `sum(weights * weight_gradients)` with respect to the input and the output gradient."""
        by_patches = []
        by_gradient = []
        start = 0
        for part in weights:
            rows = slice(start, start + len(part))
            start += len(part)
            by_patches.append(product(self._gradient[rows], part))
            by_gradient.append(product(self._patches[rows], part.mT))
        by_input = torch.cat(by_patches).view(self._patch_shape)
        if self._window:
            by_input = self._window.spread(by_input, tuple(self._input_shape[2:-1]))
        return by_input.reshape(self._input_shape), torch.cat(by_gradient).view(self._output_shape)


class AsGroupedConvolution:
    """Takes the weight gradient of one large convolution in which each sample has its own groups of channels.

    This is the method of Rochette, Manoel and Tramel (2019).
    """

    def __init__(self, x: Tensor, gradient: Tensor, window: Window | None) -> None:
        assert window is not None
        self._window = window
        self._samples = len(x)
        self._filters = gradient.shape[-1]
        self._x = _samples_into_channels(x)
        self._gradient = _samples_into_channels(gradient)
        self._groups = self._samples * window.groups
        self._arguments = window.arguments(self._samples)
        # A weight's first two axes are the output and input channels, or the reverse in a transposed convolution.
        first, second = (self._x, self._gradient) if window.transposed else (self._gradient, self._x)
        self._weight_shape = (first.shape[1], *window.kernel, second.shape[1] // self._groups)
        """The large convolution's weight, channels-last."""

    def weight_gradients(self) -> Iterable[Tensor]:
        # The weight gradient does not depend on the weight's values, only on its shape.
        placeholder = self._x.new_empty(self._weight_shape).movedim(-1, 1)
        found = self._backward(placeholder, _WEIGHT_GRADIENT).movedim(1, -1)
        if self._window.transposed:
            # Move the filters from the last axis to before the weights.
            found = found.reshape(self._groups, -1, self._weight_shape[-1]).mT
        return [found.reshape(self._samples, self._filters, -1)]

    def adjoint(self, weights: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """The derivatives of `sum(weights * weight_gradients)` with respect to the input and the output gradient."""
        (weight,) = weights
        if self._window.transposed:
            weight = weight.reshape(self._groups, self._weight_shape[-1], -1).mT
        weight = weight.reshape(self._weight_shape).movedim(-1, 1)
        by_input = self._backward(weight, _INPUT_GRADIENT)
        by_gradient = torch.convolution(self._x, weight, None, *self._arguments)
        return _samples_from_channels(by_input, self._samples), _samples_from_channels(by_gradient, self._samples)

    def _backward(self, weight: Tensor, wanted: int) -> Tensor:
        mask = [index == wanted for index in range(3)]
        found = torch.ops.aten.convolution_backward(self._gradient, self._x, weight, None, *self._arguments, mask)
        return found[wanted]


def _samples_into_channels(tensor: Tensor) -> Tensor:
    """From `[sample, row, *space, channel]` to `[row, sample * channel, *space]`, channels-last in memory."""
    return tensor.movedim(0, -2).flatten(-2).contiguous().movedim(-1, 1)


def _samples_from_channels(tensor: Tensor, samples: int) -> Tensor:
    """The inverse of `_samples_into_channels`."""
    return tensor.movedim(1, -1).unflatten(-1, (samples, -1)).movedim(-2, 0)
