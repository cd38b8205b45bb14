"""The base of mean-IMM and mode-IMM: incremental moment matching (Lee et al., 2017)."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from kdrift_train.method import Batch, Tensors
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.anchoring import Anchored


class Merging(Anchored):
    """Trains each task from the previous task's solution, and then sets the model to a weighted mean of all solutions.

    `pull` is the strength of the L2 penalty towards the previous solution, which the paper calls L2-transfer.
    """

    pull: NonNegativeFloat = 0.01

    def weights(self, model: MultiHead, data: Batch) -> Tensors:
        """For each shared parameter, how much each entry of this task's solution counts in the mean."""
        raise NotImplementedError

    def stiffness(self, key: str) -> Tensor:
        return torch.full_like(self._kept[f"last.{key}"], self.pull)

    def end_task(self, model: MultiHead, data: Batch) -> None:
        super().end_task(model, data)
        for key, weight in self.weights(model, data).items():
            total = self.accumulate(f"sum.{key}", weight * self._kept[f"last.{key}"])
            model.get_parameter(key).detach().copy_(total / self.accumulate(f"weight.{key}", weight))
