"""A convolution's input as a matrix of patches (im2col), so that its weight gradient is one matrix product."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from torch import Tensor
from torch.nn import functional
from typing_extensions import Self


@dataclass(frozen=True)
class Window:
    """How a convolution moves over its input."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    transposed: bool
    output_padding: tuple[int, ...]

    @classmethod
    def of(cls, args: list[Any]) -> Self:
        """From the arguments of `aten.convolution`."""
        _, weight, _, stride, padding, dilation, transposed, output_padding, groups = args
        kernel = tuple(weight.shape[2:])

        def per_axis(values: list[int]) -> tuple[int, ...]:
            # A single value applies to every axis.
            return tuple(values) * (len(kernel) // len(values))

        return cls(
            kernel,
            per_axis(stride),
            per_axis(padding),
            per_axis(dilation),
            groups,
            transposed,
            per_axis(output_padding),
        )

    def arguments(self, copies: int) -> tuple[Any, ...]:
        """The arguments of `aten.convolution` after the bias, to run `copies` of this convolution as groups of one."""
        return self.stride, self.padding, self.dilation, self.transposed, self.output_padding, self.groups * copies

    def patches(self, x: Tensor, positions: tuple[int, ...]) -> Tensor:
        """`[n, *position, *kernel, channel]`: the patches of `x[n, *space, channel]`, at each output position."""
        sides = [side for size in reversed(self.padding) for side in (size, size)]
        return self._slide(functional.pad(x, [0, 0, *sides]) if any(sides) else x, positions)

    def spread(self, patches: Tensor, space: tuple[int, ...]) -> Tensor:
        """The adjoint of `patches` (col2im): adds each entry of a patch to the pixel that it came from."""
        padded = [size + 2 * margin for size, margin in zip(space, self.padding, strict=True)]
        total = patches.new_zeros(len(patches), *padded, patches.shape[-1])
        view = self._slide(total, tuple(patches.shape[1 : 1 + len(space)]))
        for offset in product(*map(range, self.kernel)):
            index: Any = (..., *offset, slice(None))
            view[index].add_(patches[index])
        inner = (slice(margin, margin + size) for size, margin in zip(space, self.padding, strict=True))
        return total[(slice(None), *inner)]

    def _slide(self, padded: Tensor, positions: tuple[int, ...]) -> Tensor:
        """The patches of an input that is already padded, as a view that copies nothing."""
        sample_stride, *space_strides, channel_stride = padded.stride()
        position_strides = [size * step for size, step in zip(space_strides, self.stride, strict=True)]
        kernel_strides = [size * step for size, step in zip(space_strides, self.dilation, strict=True)]
        shape = (len(padded), *positions, *self.kernel, padded.shape[-1])
        return padded.as_strided(shape, (sample_stride, *position_strides, *kernel_strides, channel_stride))
