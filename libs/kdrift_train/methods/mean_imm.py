"""Mean-IMM: Lee et al., "Overcoming Catastrophic Forgetting by Incremental Moment Matching", NeurIPS 2017."""

from kdrift_train.method import Batch, Tensors
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.merging import Merging


class MeanIMM(Merging):
    """Merges the solutions of all tasks by their plain mean."""

    def weights(self, model: MultiHead, data: Batch) -> Tensors:
        return {key: value.new_ones(()) for key, value in model.shared_parameters().items()}
