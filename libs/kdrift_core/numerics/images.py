"""Tells pictures from other inputs, and makes them fit to look at."""

import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.errors import NotApplicableError


def as_images(x: Tensor) -> Tensor:
    """Inputs as `[sample, channel, height, width]`, with one to three channels first or last, or none."""
    if x.ndim == 3 and min(x.shape[1:]) > 3:
        return x[:, None]
    if x.ndim == 4 and x.shape[1] <= 3:
        return x
    if x.ndim == 4 and x.shape[3] <= 3:
        return x.movedim(3, 1)
    raise NotApplicableError(f"The inputs have the shape {list(x.shape[1:])}, so they are not pictures.")


def as_bytes(images: Tensor, low: Tensor, high: Tensor, side: int) -> Tensor:
    """`[sample, height, width, 1 or 3]`: images shrunk to at most `side`, with `low` to `high` stretched to 0..255."""
    channels, *space = images.shape[1:]
    height, width = (max(round(length * min(side / max(space), 1)), 1) for length in space)
    x = functional.adaptive_avg_pool2d(images.float(), (height, width))
    x = ((x - low) / (high - low) * 255).nan_to_num(0).round().clamp(0, 255).to(torch.uint8)
    return functional.pad(x.movedim(1, 3), (0, int(channels == 2)))
