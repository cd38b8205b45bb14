"""PGN: Rusu et al., "Progressive Neural Networks", 2016."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor

from kdrift_train.method import Method
from kdrift_train.networks.chain import require_chain
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.structures.columns import Columns


class PGN(Method[Columns]):
    """Each task trains a new column, with adapters from the frozen ones."""

    static: ClassVar[bool] = True

    def build(self, new_network: Callable[[], MultiHead]) -> Columns:
        return Columns(require_chain(new_network()))

    def add_task(self, model: Columns, task: int) -> None:
        model.add_task()

    def trained(self, model: Columns, task: int) -> list[Tensor]:
        return list(model.columns[task].parameters())
