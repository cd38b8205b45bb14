"""How much each filter of one stage knows about one task's labels, batch by batch (Eq. 8)."""

import numpy as np
import torch
from torch import Tensor

from kdrift_core.catalog import InformationOptions
from kdrift_core.context import Context
from kdrift_core.network.batching import BatchPlan, block_bytes, plan_batches
from kdrift_core.network.inspect.layers import find_layers
from kdrift_core.network.inspect.outputs import reduce_layers
from kdrift_core.numerics.entropy import class_blocks, label_entropy, mutual_information
from kdrift_core.numerics.sampling import label_batches
from kdrift_core.results import Result
from kdrift_core.results.filters import describe_filters


def compute(context: Context, options: InformationOptions) -> Result:
    """The batches and the shuffled labels depend on the task and the seed alone, so all stages share them."""
    network, labels = context.network(context.stage).unfolded(), context.test.labels
    layers = find_layers(network, context.probe())
    batches = label_batches(labels, options.samples, options.batch, options.seed)
    random = np.random.default_rng(options.seed)
    shuffled = [random.permutation(labels[batch]) for batch in batches]
    labellings = [
        [class_blocks(torch.tensor(y, device=context.device)) for y in pair]
        for pair in zip((labels[batch] for batch in batches), shuffled, strict=True)
    ]
    block, values = block_bytes(context.device), []

    def estimate(index: int) -> Tensor:
        def reduce(outputs: Tensor) -> Tensor:
            _, samples, features = outputs.shape
            # Sixteen neighbouring channels share a cache line, so fewer would read it all again.
            chunks = outputs.split(max(block // (4 * samples * (samples + features)), 16))
            return torch.cat(
                [mutual_information(c, labellings[index], options.alpha, options.width) for c in chunks], 1
            )

        return torch.cat(reduce_layers(network, layers, context.test.inputs(batches[index]), reduce), dim=1).cpu()

    lanes = min(plan_batches(network, context.probe(), size=len(batches[0])).lanes, len(batches))
    for found in BatchPlan(1, lanes).map(estimate, range(len(batches))):
        values.append(found)
        context.progress(len(values) / len(batches))
    used = torch.cat([layer.used for layer in layers]).cpu()
    information, chance = torch.where(used, torch.stack(values, dim=1), torch.nan).float().numpy()
    return {
        "information": information,
        "chance": chance,
        "batches": _padded(batches),
        "shuffled": _padded(shuffled),
        "ceiling": float(np.mean([label_entropy(true, options.alpha) for true, _ in labellings])),
        **describe_filters({layer.name: layer.filters for layer in layers}),
    }


def _padded(rows: list[np.ndarray]) -> np.ndarray:
    length = max(map(len, rows))
    return np.stack([np.pad(row, (0, length - len(row)), constant_values=-1) for row in rows])
