"""Some samples of one task, on which networks are tried."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.network.batching import BatchPlan
from kdrift_core.network.execute import Network
from kdrift_core.network.program import Program
from kdrift_core.numerics.derivatives import gradients_or_zeros
from kdrift_core.run.reader import Samples

Output = TypeVar("Output")


@dataclass(frozen=True)
class EvaluationSet:
    """`targets` are places among the logits of the networks that are tried."""

    samples: Samples
    chosen: np.ndarray
    targets: Tensor
    find_pace: Callable[[Network, int], BatchPlan]
    _paces: dict[tuple[Program, int], BatchPlan] = field(default_factory=dict)

    def part(self, rows: np.ndarray) -> "EvaluationSet":
        """Some of these samples, by their places in `chosen`."""
        return replace(self, chosen=self.chosen[rows], targets=self.targets[torch.from_numpy(rows)])

    def map(self, network: Network, function: Callable[[Tensor, Tensor], Output], order: int = 0) -> Iterator[Output]:
        """`function(inputs, targets)` for each batch. The inputs may have rows of padding, and the targets none."""
        if (network.program, order) not in self._paces:
            self._paces[network.program, order] = self.find_pace(network, order)
        pace = self._paces[network.program, order].evened(len(self.chosen))
        batches = zip(self.samples.chunks(self.chosen, pace.size), self.targets.split(pace.size), strict=True)
        return pace.map(lambda batch: function(network.place(network.pad(batch[0])), batch[1]), batches)

    def logits(self, network: Network, progress: Callable[[float], None] = lambda fraction: None) -> Tensor:
        """`[sample, allowed class]`."""
        parts = []
        for part in self.map(network, lambda x, targets: network(x)[: len(targets)]):
            parts.append(part)
            progress(len(parts) * len(parts[0]) / len(self.chosen))
        return torch.cat(parts)

    def correct(self, network: Network) -> np.ndarray:
        """Whether each sample is predicted rightly."""
        logits = self.logits(network)
        return ((logits.argmax(dim=1) == self.targets) & ~logits.isnan().any(dim=1)).cpu().numpy()

    def loss(self, network: Network) -> float:
        """The mean cross-entropy."""
        return float(functional.cross_entropy(self.logits(network).double(), self.targets))

    def gradient(self, network: Network, at: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """That of the mean cross-entropy by some of the network's fixed steps, where those have these values."""
        leaves = {step: value.detach().requires_grad_() for step, value in at.items()}

        @torch.enable_grad()
        def part(x: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
            logits = network.finish({0: x, **leaves}, len(x), network.program.order)[: len(targets)]
            loss = functional.cross_entropy(logits.double(), targets, reduction="sum") / len(self.chosen)
            return gradients_or_zeros(loss, list(leaves.values()))

        totals = {step: torch.zeros_like(value) for step, value in at.items()}
        for gradients in self.map(network, part, order=1) if at else ():
            for total, gradient in zip(totals.values(), gradients, strict=True):
                total += gradient
        return totals
