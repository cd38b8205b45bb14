"""The base of HAT and DSN: hard attention to the task (Serra et al., 2018), which learns the units that a task uses."""

from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from kdrift_train.method import Batch, Method, Tensors, Trainer
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.networks.sequential import require_sequential
from kdrift_train.structures.gated import Gated, GradientFactors, scale_gradients

MAX_SHARPNESS = 400
EMBEDDING_LIMIT = 6
_COSH_LIMIT = 50
"""The argument of cosh is clamped to this size, so that it cannot overflow."""


class GateLearning(Method[Gated]):
    """Learns a gate `sigmoid(sharpness * embedding)` for each unit. Each epoch anneals the sharpness from 1/400 to 400.

    A penalty grows with the share of the still unused units that the task takes. When the task ends, its gates are
    rounded to 0 or 1, and the weights between the units that it uses are frozen for good.
    """

    cuda_graph_safe: ClassVar[bool] = True

    sparsity: NonNegativeFloat = 0.75

    _embedding: Tensor
    """The current task's embedding `[unit]`, with the units of all layers concatenated."""
    _unit_costs: Tensor
    """What opening each gate adds to the loss. A unit that an earlier task uses costs nothing."""
    _layer_sizes: dict[str, int]
    _gradient_masks: GradientFactors

    def build(self, new_network: Callable[[], MultiHead]) -> Gated:
        return Gated(require_sequential(new_network()))

    def learn(self, model: Gated, data: Batch, course: Trainer) -> None:
        used = model.used_before(data.task)
        free = 1 - torch.cat(list(used.values()))
        self._layer_sizes = {name: len(units) for name, units in used.items()}
        self._gradient_masks = model.gradient_masks(used)
        self._unit_costs = self.sparsity * free / free.sum().clamp(min=1)
        self._embedding = torch.randn_like(free).requires_grad_()
        super().learn(model, data, course)
        for name, embedding in self._by_layer(self._embedding).items():
            model.subnetwork(data.task)[name].copy_(embedding > 0)

    def trained(self, model: Gated, task: int) -> list[Tensor]:
        return [*model.net.shared_parameters().values(), *model.net.heads[task].parameters(), self._embedding]

    def loss(self, model: Gated, batch: Batch) -> Tensor:
        gates = torch.sigmoid(_sharpness(batch) * self._embedding)
        logits = model(batch.x, batch.task, self._by_layer(gates))
        return cross_entropy(logits, batch.y) + gates.dot(self._unit_costs)

    @torch.no_grad()
    def after_backward(self, model: Gated, batch: Batch) -> None:
        scale_gradients(self._gradient_masks)
        # HAT's gradient compensation. A sharp sigmoid is flat almost everywhere, so its slope is replaced by
        # `MAX_SHARPNESS` times the slope of a plain sigmoid.
        sharpness = _sharpness(batch)
        embedding = self._embedding
        ratio = ((sharpness * embedding).clamp(-_COSH_LIMIT, _COSH_LIMIT).cosh() + 1) / (embedding.cosh() + 1)
        scale_gradients([(embedding, ratio * (MAX_SHARPNESS / sharpness))])

    def after_step(self, model: Gated, batch: Batch) -> None:
        self._embedding.detach().clamp_(-EMBEDDING_LIMIT, EMBEDDING_LIMIT)

    def _by_layer(self, values: Tensor) -> Tensors:
        return dict(zip(self._layer_sizes, values.split(list(self._layer_sizes.values())), strict=True))


def _sharpness(batch: Batch) -> Tensor | float:
    return 1 / MAX_SHARPNESS + (MAX_SHARPNESS - 1 / MAX_SHARPNESS) * batch.epoch_progress
