"""SupSup: Wortsman et al., "Supermasks in Superposition", NeurIPS 2020, with the task given."""

import math
from collections.abc import Callable

from kdrift_train.method import Batch, Trainer
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.scoring import ScoreLearning
from kdrift_train.structures.masked import Masked


class SupSup(ScoreLearning):
    """The hidden layers keep their random weights. Each task learns its head, and a mask from newly drawn scores."""

    def build(self, new_network: Callable[[], MultiHead]) -> Masked:
        model = super().build(new_network)
        for layer in model.net.layers().values():
            # Signed Kaiming constant initialisation: each weight keeps its random sign, and all get the magnitude that
            # preserves the variance of the activations when only the masked weights are used.
            layer.weight.detach().sign_().mul_(math.sqrt(2 / (self.density * layer.weight[0].numel())))
            layer.get_parameter("bias").detach().zero_()
        return model

    def learn(self, model: Masked, data: Batch, course: Trainer) -> None:
        self.new_scores(model)
        super().learn(model, data, course)
