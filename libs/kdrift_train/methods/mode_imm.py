"""Mode-IMM: Lee et al., "Overcoming Catastrophic Forgetting by Incremental Moment Matching", NeurIPS 2017."""

from pydantic import PositiveInt

from kdrift_train.method import Batch, Tensors
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.fisher import fisher
from kdrift_train.shared.merging import Merging

FISHER_FLOOR = 1e-8
"""This is added to the Fisher information, so that a weight that matters to no task gets the plain mean."""


class ModeIMM(Merging):
    """Merges the solutions of all tasks by a mean in which each entry is weighted by its Fisher information."""

    fisher_samples: PositiveInt = 1000

    def weights(self, model: MultiHead, data: Batch) -> Tensors:
        return {
            key: value + FISHER_FLOOR
            for key, value in fisher(model, data, self.fisher_samples, self._generator).items()
        }
