"""A task's test inputs as pictures to look at."""

import math

import numpy as np
import torch

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.numerics.images import as_bytes, as_images
from kdrift_core.results.predictions import Pictures

BUDGET_BYTES = 64 * 2**20
SMALLEST_SIDE = 16
LARGEST_SIDE = 128
BATCH = 64


def compute(context: Context, options: Options) -> Pictures:
    """Stretch each channel's range over the test set to 0..255, which undoes the usual normalisation."""
    test = context.test
    all_samples = np.arange(test.size)
    channels = as_images(context.example_inputs()).shape[1]
    side = int(np.clip(math.sqrt(BUDGET_BYTES / (3 * test.size)), SMALLEST_SIDE, LARGEST_SIDE))
    low = torch.full((channels, 1, 1), torch.inf)
    high = torch.full((channels, 1, 1), -torch.inf)
    for batch in test.chunks(all_samples, BATCH):
        x = as_images(batch).float().nan_to_num(0, 0, 0)
        low = low.minimum(x.amin((0, 2, 3))[:, None, None])
        high = high.maximum(x.amax((0, 2, 3))[:, None, None])
    pictures = [as_bytes(as_images(batch), low, high, side) for batch in test.chunks(all_samples, BATCH)]
    return {"picture": torch.cat(pictures).numpy()}
