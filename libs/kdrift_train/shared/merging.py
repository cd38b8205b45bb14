"""Incremental moment matching: Lee, Kim, Jun, Ha and Zhang, "Overcoming Catastrophic Forgetting by IMM", 2017."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from kdrift_train.method import Batch, Tensors
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.anchoring import Anchored


class Merging(Anchored):
    """Each task starts from the last one's solution. What is evaluated is a weighted mean of all solutions."""

    pull: NonNegativeFloat = 0.01

    def weights(self, model: MultiHead, data: Batch) -> Tensors:
        """How much each entry of this task's solution counts."""
        raise NotImplementedError

    def stiffness(self, key: str) -> Tensor:
        return torch.full_like(self._kept[f"last.{key}"], self.pull)

    def end_task(self, model: MultiHead, data: Batch) -> None:
        super().end_task(model, data)
        for key, weight in self.weights(model, data).items():
            total = self.accumulate(f"sum.{key}", weight * self._kept[f"last.{key}"])
            model.get_parameter(key).detach().copy_(total / self.accumulate(f"weight.{key}", weight))
