"""A task's test inputs as pictures to look at."""

import math

import numpy as np
import torch

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.numerics.images import as_bytes, as_images
from kdrift_core.results import Result

BUDGET_BYTES = 64 * 2**20
SIDES = (16, 128)


def compute(context: Context, options: Options) -> Result:
    """Stretch each channel's range over the test set to 0..255, which undoes the usual normalisation."""
    test, everything = context.test, np.arange(context.test.size)
    channels = as_images(context.probe()).shape[1]
    side = int(np.clip(math.sqrt(BUDGET_BYTES / (3 * test.size)), *SIDES))
    low, high = torch.full((channels, 1, 1), torch.inf), torch.full((channels, 1, 1), -torch.inf)
    for chunk in test.chunks(everything, 64):
        x = as_images(chunk).float().nan_to_num(0, 0, 0)
        low, high = (
            low.minimum(x.amin((0, 2, 3))[:, None, None]),
            high.maximum(x.amax((0, 2, 3))[:, None, None]),
        )
    parts = [as_bytes(as_images(chunk), low, high, side) for chunk in test.chunks(everything, 64)]
    return {"picture": torch.cat(parts).numpy()}
