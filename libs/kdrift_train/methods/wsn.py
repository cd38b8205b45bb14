"""WSN: Kang et al., "Forget-free Continual Learning with Winning Subnetworks", ICML 2022."""

import torch
from torch import Tensor

from kdrift_train.loop import TaskTrainer
from kdrift_train.method import Batch
from kdrift_train.shared.scoring import ScoreLearning
from kdrift_train.structures.gated import restrict
from kdrift_train.structures.masked import Masked


class WSN(ScoreLearning):
    """Weights and scores learn together. A weight in any earlier task's mask may be used again, but not moved.

    Every task uses all biases, so only the first trains them.
    """

    _freedom: list[tuple[Tensor, Tensor]]

    def learn(self, model: Masked, data: Batch, course: TaskTrainer) -> None:
        if not self._kept:
            self.new_scores(model)
        self._freedom = []
        for name, layer in model.net.layers().items():
            free = torch.ones_like(layer.weight)
            for task in range(data.task):
                free.masked_fill_(model.subnetwork(task)[name], 0)
            self._freedom.append((layer.weight, free))
        super().learn(model, data, course)

    def trained(self, model: Masked, task: int) -> list[Tensor]:
        shared = [value for key, value in model.net.shared_parameters().items() if key.endswith("weight") or not task]
        return [*super().trained(model, task), *shared]

    def after_backward(self, model: Masked, batch: Batch) -> None:
        restrict(self._freedom)
