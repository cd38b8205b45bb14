"""PGN: Rusu et al., "Progressive Neural SeparateNetworks", 2016."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor

from kdrift_train.method import Method
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.networks.sequential import require_sequential
from kdrift_train.structures.columns import ProgressiveNetwork


class PGN(Method[ProgressiveNetwork]):
    """Each task trains a new column of layers, which reads the frozen earlier columns through adapters."""

    cuda_graph_safe: ClassVar[bool] = True

    def build(self, new_network: Callable[[], MultiHead]) -> ProgressiveNetwork:
        return ProgressiveNetwork(require_sequential(new_network()))

    def add_task(self, model: ProgressiveNetwork, task: int) -> None:
        model.add_task()

    def trained(self, model: ProgressiveNetwork, task: int) -> list[Tensor]:
        return list(model.columns[task].parameters())
