"""What DEN and RCL share: a network whose tasks use all the units that it had at their time."""

from collections.abc import Callable
from typing import ClassVar

from pydantic import PrivateAttr
from torch import Tensor

from kdrift_train.method import Batch, Method
from kdrift_train.networks.chain import require_chain
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.structures.gated import Gated, restrict


class Growing(Method[Gated]):
    """A fit moves the task's head, and of the layers only what `_freedom` allows."""

    static: ClassVar[bool] = True

    _freedom: list[tuple[Tensor, Tensor]] = PrivateAttr(default_factory=list)

    def build(self, new_network: Callable[[], MultiHead]) -> Gated:
        return Gated(require_chain(new_network()))

    def add_task(self, model: Gated, task: int) -> None:
        for gates in model.subnetwork(task).values():
            gates.fill_(1)

    def trained(self, model: Gated, task: int) -> list[Tensor]:
        return [*(parameter for parameter, _ in self._freedom), *model.net.heads[task].parameters()]

    def after_backward(self, model: Gated, batch: Batch) -> None:
        restrict(self._freedom)
