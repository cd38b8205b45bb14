"""One network for each task, so that nothing is forgotten or transferred. It is the baseline of the metric Trans."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor, nn

from kdrift_train.method import Method
from kdrift_train.networks.multihead import MultiHead


class SeparateNetworks(nn.Module):
    """Holds one network for each task so far."""

    def __init__(self, new_network: Callable[[], MultiHead]) -> None:
        super().__init__()
        self.new_network = new_network
        self.networks = nn.ModuleList()

    def forward(self, x: Tensor, task: int) -> Tensor:
        """The logits of a task, from its own network."""
        return self.networks[task](x, task)


class Separate(Method[SeparateNetworks]):
    """Each task starts from new random weights."""

    cuda_graph_safe: ClassVar[bool] = True

    def build(self, new_network: Callable[[], MultiHead]) -> SeparateNetworks:
        return SeparateNetworks(new_network)

    def add_task(self, model: SeparateNetworks, task: int) -> None:
        model.networks.append(model.new_network())

    def trained(self, model: SeparateNetworks, task: int) -> list[Tensor]:
        return list(model.networks[task].parameters())
