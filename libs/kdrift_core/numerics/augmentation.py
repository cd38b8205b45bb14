"""Random flips and shifts of pictures. They are drawn in advance, so that two networks can see the same pictures."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kdrift_core.errors import NotApplicableError
from kdrift_core.numerics.images import as_images

LARGEST_SHIFT = 1 / 8
"""As a share of the picture's side."""


@dataclass(frozen=True)
class Augmentation:
    """Which kinds of change are in use."""

    flips: bool = False
    shifts: bool = False

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """`[sample, 3]`: 1 for a flip or else 0, and the vertical and horizontal shifts as shares of the side."""
        moves = np.zeros((count, 3))
        if self.flips:
            moves[:, 0] = random.integers(2, size=count)
        if self.shifts:
            moves[:, 1:] = random.uniform(-LARGEST_SHIFT, LARGEST_SHIFT, (count, 2))
        return moves


def are_pictures(x: Tensor) -> bool:
    """Whether a batch has a channel axis and two of space. One without a channel axis could be sequences."""
    try:
        return x.ndim == 4 and min(as_images(x).shape[2:]) > 3
    except NotApplicableError:
        return False


def augmented(x: Tensor, moves: np.ndarray) -> Tensor:
    """The inputs after the `moves` that `Augmentation.draw` gave. A shift repeats the pixels at the edge."""
    if not moves.any():
        return x
    images = as_images(x)
    count, _, height, width = images.shape
    flipped, down, right = torch.from_numpy(moves).to(x.device).T[:, :, None]

    def source_pixels(side: int, shift: Tensor) -> Tensor:
        return (torch.arange(side, device=x.device) - (shift * side).round().long()).clamp(0, side - 1)

    rows = source_pixels(height, down)
    columns = source_pixels(width, right)
    columns = torch.where(flipped == 1, width - 1 - columns, columns)
    samples = torch.arange(count, device=x.device)
    channels_last = images.movedim(1, 3)[samples[:, None, None], rows[:, :, None], columns[:, None, :]]
    return channels_last.movedim(3, 1) if images.shape == x.shape else channels_last
