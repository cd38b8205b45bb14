"""One network for each task: no forgetting, and no transfer. The Trans metric is measured against it."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor, nn

from kdrift_train.method import Method
from kdrift_train.networks.multihead import MultiHead


class Networks(nn.Module):
    """The tasks' networks so far."""

    def __init__(self, new_network: Callable[[], MultiHead]) -> None:
        super().__init__()
        self.new_network, self.networks = new_network, nn.ModuleList()

    def forward(self, x: Tensor, task: int) -> Tensor:
        """The logits of a task, from its own network."""
        return self.networks[task](x, task)


class Separate(Method[Networks]):
    """Each task starts from new random weights."""

    static: ClassVar[bool] = True

    def build(self, new_network: Callable[[], MultiHead]) -> Networks:
        return Networks(new_network)

    def add_task(self, model: Networks, task: int) -> None:
        model.networks.append(model.new_network())

    def trained(self, model: Networks, task: int) -> list[Tensor]:
        return list(model.networks[task].parameters())
