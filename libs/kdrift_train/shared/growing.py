"""The base of DEN and RCL: the network grows, and each task uses all the units that existed when it was trained."""

from collections.abc import Callable
from typing import ClassVar

from pydantic import PrivateAttr
from torch import Tensor

from kdrift_train.method import Batch, Method
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.networks.sequential import require_sequential
from kdrift_train.structures.gated import Gated, GradientFactors, scale_gradients


class Growing(Method[Gated]):
    """Trains the task's head, and those entries of the hidden layers that `_gradient_masks` does not freeze."""

    cuda_graph_safe: ClassVar[bool] = True

    _gradient_masks: GradientFactors = PrivateAttr(default_factory=list)

    def build(self, new_network: Callable[[], MultiHead]) -> Gated:
        return Gated(require_sequential(new_network()))

    def add_task(self, model: Gated, task: int) -> None:
        for gates in model.subnetwork(task).values():
            gates.fill_(1)

    def trained(self, model: Gated, task: int) -> list[Tensor]:
        return [*(parameter for parameter, _ in self._gradient_masks), *model.net.heads[task].parameters()]

    def after_backward(self, model: Gated, batch: Batch) -> None:
        scale_gradients(self._gradient_masks)
