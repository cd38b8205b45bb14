"""EWC: Kirkpatrick et al., "Overcoming Catastrophic Forgetting in Neural SeparateNetworks", PNAS 2017."""

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from kdrift_train.method import Batch
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.anchoring import Anchored
from kdrift_train.shared.fisher import fisher


class EWC(Anchored):
    """Pulls each weight towards the previous solution, by `strength` times its Fisher information summed over tasks."""

    strength: NonNegativeFloat = 100
    fisher_samples: PositiveInt = 1000

    def stiffness(self, key: str) -> Tensor:
        return self.strength * self._kept[f"fisher.{key}"]

    def end_task(self, model: MultiHead, data: Batch) -> None:
        super().end_task(model, data)
        for key, values in fisher(model, data, self.fisher_samples, self._generator).items():
            self.accumulate(f"fisher.{key}", values)
