"""Which pixels of a forgotten sample its saliency profile depends on (Eq. 7)."""

from functools import partial

import numpy as np
import torch

from kdrift_core.catalog import AttributionOptions
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.evaluation.saliency import attribution_maps
from kdrift_core.network.inspect.layers import find_layers
from kdrift_core.numerics.images import as_images
from kdrift_core.numerics.profiles import levin_score, paper_score
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.results import Result


def compute(context: Context, options: AttributionOptions) -> Result:
    """`|d score / dx|`, largest over the colour channels. The score holds gradients, so this is a second one."""
    probe = context.probe()
    height, width = as_images(probe).shape[2:]
    if not probe.is_floating_point():
        raise NotApplicableError("The inputs are integers, which have no gradient. Record them as floats.")
    saliency = context.need("saliency", context.stage)
    sample = saliency["sample"][balanced_sample(saliency["label"], options.maps, options.seed)]
    maps, done = np.empty((len(sample), height, width), dtype=np.float32), 0
    if sample.size:
        network, score = context.network(context.stage), {"paper": paper_score, "levin": levin_score}[options.form]
        layers, mean, sd = find_layers(network, probe), torch.tensor(saliency["mean"]), torch.tensor(saliency["sd"])
        for part in attribution_maps(network, layers, partial(context.batches, sample), len(sample), mean, sd, score):
            maps[done : done + len(part)], done = part.numpy(), done + len(part)
    return {"sample": sample, "map": maps, "forgotten": len(saliency["sample"])}
