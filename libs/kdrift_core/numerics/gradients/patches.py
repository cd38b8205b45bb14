"""A convolution's input as a matrix of patches, so that its weight gradient is one matrix product."""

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
        kernel = tuple(args[1].shape[2:])
        stride, padding, dilation, extra = (tuple(v) * (len(kernel) // len(v)) for v in (*args[3:6], args[7]))
        return cls(kernel, stride, padding, dilation, args[8], args[6], extra)

    def arguments(self, copies: int) -> tuple[Any, ...]:
        """Those of `aten.convolution` after the bias, for several of these convolutions side by side."""
        return self.stride, self.padding, self.dilation, self.transposed, self.output_padding, self.groups * copies

    def patches(self, x: Tensor, positions: tuple[int, ...]) -> Tensor:
        """A view `[n, *position, *kernel, channel]` of `x[n, *space, channel]`, or of a padded copy."""
        sides = [side for size in reversed(self.padding) for side in (size, size)]
        return self._slide(functional.pad(x, [0, 0, *sides]) if any(sides) else x, positions)

    def spread(self, patches: Tensor, space: tuple[int, ...]) -> Tensor:
        """The adjoint of `patches`: each entry is added to the pixel that it came from."""
        padded = [size + 2 * margin for size, margin in zip(space, self.padding, strict=True)]
        total = patches.new_zeros(len(patches), *padded, patches.shape[-1])
        view = self._slide(total, tuple(patches.shape[1 : 1 + len(space)]))
        for tap in product(*map(range, self.kernel)):
            index: Any = (..., *tap, slice(None))
            view[index].add_(patches[index])
        inner = (slice(margin, margin + size) for size, margin in zip(space, self.padding, strict=True))
        return total[(slice(None), *inner)]

    def _slide(self, padded: Tensor, positions: tuple[int, ...]) -> Tensor:
        first, *space, last = padded.stride()
        moves = [size * step for size, step in zip(space, self.stride, strict=True)]
        taps = [size * step for size, step in zip(space, self.dilation, strict=True)]
        shape = (len(padded), *positions, *self.kernel, padded.shape[-1])
        return padded.as_strided(shape, (first, *moves, *taps, last))
