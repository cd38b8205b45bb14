"""The test samples that excite each filter most at one stage."""

import torch
from torch import Tensor

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.network.inspect.layers import find_layers
from kdrift_core.network.inspect.outputs import reduce_layers
from kdrift_core.results import Result
from kdrift_core.results.filters import describe_filters

TOP = 8


def compute(context: Context, options: Options) -> Result:
    """A sample's excitation is the filter's largest output anywhere in it, after a BatchNorm that follows."""
    network = context.network(context.stage)
    layers, trial = find_layers(network, context.probe()), context.trial("test", context.test.size, context.stage)

    def peaks(x: Tensor, targets: Tensor) -> Tensor:
        by_layer = reduce_layers(network, layers, x, lambda outputs: outputs.amax(dim=2))
        return torch.cat(by_layer)[:, : len(targets)].cpu()

    filters = sum(layer.filters for layer in layers)
    best, sample, done = torch.empty(filters, 0), torch.empty(filters, 0, dtype=torch.int64), 0
    for values in trial.map(network, peaks):
        here, done = torch.arange(done, done + values.shape[1]).expand(filters, -1), done + values.shape[1]
        best, places = torch.cat([best, values], dim=1).topk(min(TOP, done), dim=1)
        sample = torch.cat([sample, here], dim=1).gather(1, places)
        context.progress(done / context.test.size)
    return {
        "sample": sample.numpy(),
        "excitation": best.numpy(),
        **describe_filters({layer.name: layer.filters for layer in layers}),
    }
