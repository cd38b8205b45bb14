"""A progressive network: a column for each task, which also reads all earlier columns."""

import torch
from torch import Tensor, nn

from kdrift_train.method import Tensors
from kdrift_train.networks.chain import Chain


class Column(nn.Module):
    """Past the first layer, each layer and the head read their own column beside an adapter of the earlier ones."""

    def __init__(self, pattern: Chain, earlier: int) -> None:
        super().__init__()
        self.links, self.layers, self.adapters = pattern.links, nn.ModuleDict(), nn.ModuleDict()
        channels = pattern.plan.channels
        for link, side in zip(pattern.links, pattern.sides, strict=True):
            self.layers[link.name] = link.new_layer(channels, side)
            if earlier:
                self.adapters[link.name] = link.new_adapter(earlier)
            channels = link.units * (2 if earlier else 1)
        self.head = nn.Linear(channels, pattern.plan.classes)

    def forward(self, x: Tensor, earlier: list[Tensors], training: bool, to_head: bool) -> tuple[Tensors, Tensor]:
        """Each layer's output, and what the head reads if that is asked for."""
        outputs = {}
        for link in self.links:
            x = outputs[link.name] = link.run(self.layers[link.name], x, training)  # type: ignore[arg-type]
            if earlier and (to_head or link is not self.links[-1]):
                lateral = self.adapters[link.name](torch.cat([column[link.name] for column in earlier], dim=1))
                x = torch.cat([x, lateral.relu()], dim=1)
        return outputs, x


class Columns(nn.Module):
    """The columns so far."""

    def __init__(self, pattern: Chain) -> None:
        super().__init__()
        self._links, self.columns = pattern.links, nn.ModuleList()
        self._new_column = lambda: Column(pattern, len(self.columns))

    def add_task(self) -> None:
        """Freeze the columns so far, and add one."""
        self.columns.requires_grad_(False).append(self._new_column())

    def subnetwork(self, task: int) -> Tensors:
        """By layer, the units of all columns side by side. A task uses its own column and all before it."""
        within = torch.arange(len(self.columns)) <= task
        return {link.name: within.repeat_interleave(link.units) for link in self._links}

    def forward(self, x: Tensor, task: int) -> Tensor:
        """The logits of a task."""
        earlier: list[Tensors] = []
        for column in self.columns[:task]:
            earlier.append(column(x, earlier, training=False, to_head=False)[0])
        own = self.columns[task]
        return own.get_submodule("head")(own(x, earlier, self.training, to_head=True)[1])
