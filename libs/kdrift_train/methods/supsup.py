"""SupSup: Wortsman et al., "Supermasks in Superposition", NeurIPS 2020, with the task given."""

import math
from collections.abc import Callable

from kdrift_train.loop import TaskTrainer
from kdrift_train.method import Batch
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.scoring import ScoreLearning
from kdrift_train.structures.masked import Masked


class SupSup(ScoreLearning):
    """The layers keep their random weights for ever. Each task learns a mask from new scores, and its head."""

    def build(self, new_network: Callable[[], MultiHead]) -> Masked:
        model = super().build(new_network)
        for layer in model.net.layers().values():
            # A random sign, and the one size that keeps the activations' variance under the mask.
            layer.weight.detach().sign_().mul_(math.sqrt(2 / (self.density * layer.weight[0].numel())))
            layer.get_parameter("bias").detach().zero_()
        return model

    def learn(self, model: Masked, data: Batch, course: TaskTrainer) -> None:
        self.new_scores(model)
        super().learn(model, data, course)
