"""The base of SupSup and WSN: the edge-popup algorithm, which learns the weights that a task uses from their scores.

It comes from Ramanujan et al., "What's Hidden in a Randomly Weighted Neural Network?", CVPR 2020.
"""

import math
from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from kdrift_train.method import Batch, Method, Tensors, Trainer
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.networks.sequential import require_sequential
from kdrift_train.structures.masked import Masked


class ScoreLearning(Method[Masked]):
    """In each layer, a task uses the share `density` of the weights with the largest absolute scores.

    That choice has no gradient, so the scores learn through a straight-through estimator (Bengio et al., 2013).
    """

    cuda_graph_safe: ClassVar[bool] = True

    density: float = Field(default=0.5, gt=0, le=1)

    def build(self, new_network: Callable[[], MultiHead]) -> Masked:
        return Masked(require_sequential(new_network()))

    def add_task(self, model: Masked, task: int) -> None:
        model.add_task()

    def new_scores(self, model: Masked) -> None:
        """Draw a random score for each weight. `_kept` holds the scores under the layers' names."""
        for name, layer in model.net.layers().items():
            self._kept[name] = nn.init.kaiming_uniform_(torch.empty_like(layer.weight), a=math.sqrt(5))

    def learn(self, model: Masked, data: Batch, course: Trainer) -> None:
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
            magnitudes = scores.abs()
            # The second term is zero, but passes the mask's gradient on to the scores.
            masks[name] = self._top(magnitudes.detach()) + (magnitudes - magnitudes.detach())
        return cross_entropy(model(batch.x, batch.task, masks), batch.y)

    def _top(self, magnitudes: Tensor) -> Tensor:
        """A mask of the share `density` of the entries that are largest."""
        count = math.ceil(self.density * magnitudes.numel())
        return magnitudes >= magnitudes.flatten().topk(count, sorted=False).values.min()
