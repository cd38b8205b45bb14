"""Mode-IMM: Lee et al., "Overcoming Catastrophic Forgetting by Incremental Moment Matching", NeurIPS 2017."""

from pydantic import PositiveInt

from kdrift_train.method import Batch, Tensors
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.fisher import fisher
from kdrift_train.shared.merging import Merging

FLOOR = 1e-8
"""A weight that no task's loss depends on gets the plain mean."""


class ModeIMM(Merging):
    """Each entry of a task's solution counts by its Fisher information."""

    fisher_samples: PositiveInt = 1000

    def weights(self, model: MultiHead, data: Batch) -> Tensors:
        return {key: value + FLOOR for key, value in fisher(model, data, self.fisher_samples, self._generator).items()}
