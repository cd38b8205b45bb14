"""Learning which units a task uses: Serra, Suris, Miron and Karatzoglou, "Hard Attention to the Task", ICML 2018."""

from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from kdrift_train.loop import TaskTrainer
from kdrift_train.method import Batch, Method, Tensors
from kdrift_train.networks.chain import require_chain
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.structures.gated import Gated, restrict

SHARPEST = 400
EMBEDDING_LIMIT = 6


class GateLearning(Method[Gated]):
    """A gate is `sigmoid(sharpness * embedding)`. Within each epoch the sharpness rises from 1/400 to 400.

    The loss grows with the share of the free units that a task takes. Its gates end as exactly 0 or 1, and the
    weights between the units that it uses never move again.
    """

    static: ClassVar[bool] = True

    sparsity: NonNegativeFloat = 0.75

    _embedding: Tensor
    """`[unit]`, of all layers in a row."""
    _price: Tensor
    _sizes: dict[str, int]
    _freedom: list[tuple[Tensor, Tensor]]

    def build(self, new_network: Callable[[], MultiHead]) -> Gated:
        return Gated(require_chain(new_network()))

    def learn(self, model: Gated, data: Batch, course: TaskTrainer) -> None:
        used = model.used_before(data.task)
        free = 1 - torch.cat(list(used.values()))
        self._sizes, self._freedom = {name: len(units) for name, units in used.items()}, model.freedom(used)
        self._price = self.sparsity * free / free.sum().clamp(min=1)
        self._embedding = torch.randn_like(free).requires_grad_()
        super().learn(model, data, course)
        for name, embedding in self._by_layer(self._embedding).items():
            model.subnetwork(data.task)[name].copy_(embedding > 0)

    def trained(self, model: Gated, task: int) -> list[Tensor]:
        return [*model.net.shared_parameters().values(), *model.net.heads[task].parameters(), self._embedding]

    def loss(self, model: Gated, batch: Batch) -> Tensor:
        gates = torch.sigmoid(_sharpness(batch) * self._embedding)
        return cross_entropy(model(batch.x, batch.task, self._by_layer(gates)), batch.y) + gates.dot(self._price)

    @torch.no_grad()
    def after_backward(self, model: Gated, batch: Batch) -> None:
        restrict(self._freedom)
        # This turns the slope of the sharp sigmoid into that of a plain one, times 400.
        sharpness, embedding = _sharpness(batch), self._embedding
        ratio = ((sharpness * embedding).clamp(-50, 50).cosh() + 1) / (embedding.cosh() + 1)
        restrict([(embedding, ratio * (SHARPEST / sharpness))])

    def after_step(self, model: Gated, batch: Batch) -> None:
        self._embedding.detach().clamp_(-EMBEDDING_LIMIT, EMBEDDING_LIMIT)

    def _by_layer(self, values: Tensor) -> Tensors:
        return dict(zip(self._sizes, values.split(list(self._sizes.values())), strict=True))


def _sharpness(batch: Batch) -> Tensor | float:
    return 1 / SHARPEST + (SHARPEST - 1 / SHARPEST) * batch.through
