"""Learning which weights a task uses, from a score for each: Ramanujan et al., "What's Hidden in a Randomly
Weighted Neural Network?", CVPR 2020."""

import math
from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from kdrift_train.loop import TaskTrainer
from kdrift_train.method import Batch, Method, Tensors
from kdrift_train.networks.chain import require_chain
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.structures.masked import Masked


class ScoreLearning(Method[Masked]):
    """In each layer a task uses the weights whose scores are largest in size. Gradients pass straight to the scores."""

    static: ClassVar[bool] = True

    density: float = Field(default=0.5, gt=0, le=1)

    def build(self, new_network: Callable[[], MultiHead]) -> Masked:
        return Masked(require_chain(new_network()))

    def add_task(self, model: Masked, task: int) -> None:
        model.add_task()

    def new_scores(self, model: Masked) -> None:
        """Draw the scores, which are kept by layer."""
        for name, layer in model.net.layers().items():
            self._kept[name] = nn.init.kaiming_uniform_(torch.empty_like(layer.weight), a=math.sqrt(5))

    def learn(self, model: Masked, data: Batch, course: TaskTrainer) -> None:
        for scores in self._kept.values():
            scores.requires_grad_()
        super().learn(model, data, course)
        for name, scores in self._kept.items():
            model.subnetwork(data.task)[name].copy_(self._top(scores.requires_grad_(False).abs()))

    def trained(self, model: Masked, task: int) -> list[Tensor]:
        return [*self._kept.values(), *model.net.heads[task].parameters()]

    def loss(self, model: Masked, batch: Batch) -> Tensor:
        masks: Tensors = {}
        for name, scores in self._kept.items():
            size = scores.abs()
            masks[name] = self._top(size.detach()) + (size - size.detach())
        return cross_entropy(model(batch.x, batch.task, masks), batch.y)

    def _top(self, size: Tensor) -> Tensor:
        return size >= size.flatten().topk(math.ceil(self.density * size.numel()), sorted=False).values.min()
