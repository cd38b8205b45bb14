"""Evaluates the same samples under many weights. What comes before the first moving weight is computed once."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from kdrift_core.network.batching import BatchPlan, memory_bytes
from kdrift_core.network.execute import Network
from kdrift_core.numerics.shapes import size_in_bytes


class PrefixCache:
    """The steps of a network that depend on the `moving` keys, with their other inputs kept for these samples."""

    def __init__(self, network: Network, moving: Collection[str], inputs: list[Tensor], pace: BatchPlan) -> None:
        program, affected = network.program, set[int]()
        for index in [*program.fixed, *program.order]:
            step = program.steps[index]
            if (step.name in ("parameter", "buffer") and step.args[0] in moving) or affected.intersection(step.inputs):
                affected.add(index)
        batches = [batch for x in inputs for batch in network.batches(x, pace.size)]
        self._steps = [index for index in program.order if index in affected or index == program.output]
        read = {source for index in self._steps for source in program.steps[index].inputs}
        border = (read & program.per_batch) - set(self._steps)

        def prefix(x: Tensor) -> dict[int, Any]:
            known = {0: x} if 0 in border else {}
            if border - {0}:
                network(x, lambda step, _, result: known.setdefault(step, result) if step in border else result)
            return known

        with torch.no_grad():
            first = tree_flatten([value for step, value in prefix(batches[0][0]).items() if step])[0]
        if len(batches) * sum(map(size_in_bytes, first)) > memory_bytes(network.device) // 2:
            self._steps, border = program.order, {0}
        known = pace.map(prefix, (x for x, _ in batches))
        self._batches = [(values, len(x), count) for values, (x, count) in zip(known, batches, strict=True)]

    @torch.no_grad()
    def logits(self, network: Network) -> Tensor:
        """Those of all the samples, from a network that differs from the first only in the moving keys."""
        return torch.cat([network.finish(known, size, self._steps)[:count] for known, size, count in self._batches])
