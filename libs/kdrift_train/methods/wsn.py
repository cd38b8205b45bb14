"""WSN: Kang et al., "Forget-free Continual Learning with Winning Subnetworks", ICML 2022."""

import torch
from torch import Tensor

from kdrift_train.method import Batch, Trainer
from kdrift_train.shared.scoring import ScoreLearning
from kdrift_train.structures.gated import GradientFactors, scale_gradients
from kdrift_train.structures.masked import Masked


class WSN(ScoreLearning):
    """Learns weights and scores together. A task may reuse the weights of earlier tasks' masks, but not change them.

    Every task uses all biases, so only the first task trains them.
    """

    _gradient_masks: GradientFactors

    def learn(self, model: Masked, data: Batch, course: Trainer) -> None:
        if not self._kept:
            self.new_scores(model)
        self._gradient_masks = []
        for name, layer in model.net.layers().items():
            free = torch.ones_like(layer.weight)
            for task in range(data.task):
                free.masked_fill_(model.subnetwork(task)[name], 0)
            self._gradient_masks.append((layer.weight, free))
        super().learn(model, data, course)

    def trained(self, model: Masked, task: int) -> list[Tensor]:
        parameters = model.net.shared_parameters()
        shared = [value for key, value in parameters.items() if key.endswith("weight") or task == 0]
        return [*super().trained(model, task), *shared]

    def after_backward(self, model: Masked, batch: Batch) -> None:
        scale_gradients(self._gradient_masks)
