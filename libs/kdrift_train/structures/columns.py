"""A progressive network (Rusu et al., 2016): each task has a column of layers, which also reads all earlier columns."""

import torch
from torch import Tensor, nn

from kdrift_train.method import Tensors
from kdrift_train.networks.sequential import SequentialNetwork


class TaskColumn(nn.Module):
    """One task's layers and head, shaped like `template`.

    Each layer but the first reads the layer before it, concatenated with an adapter's summary of the same layer in all
    earlier columns. So does the head.
    """

    def __init__(self, template: SequentialNetwork, earlier_columns: int) -> None:
        super().__init__()
        self.layer_specs = template.layer_specs
        self.layers = nn.ModuleDict()
        self.adapters = nn.ModuleDict()
        channels = template.spec.channels
        for layer_spec, side in zip(template.layer_specs, template.input_sides, strict=True):
            self.layers[layer_spec.name] = layer_spec.new_layer(channels, side)
            channels = layer_spec.units
            if earlier_columns:
                self.adapters[layer_spec.name] = layer_spec.new_adapter(earlier_columns)
                channels *= 2
        self.head = nn.Linear(channels, template.spec.classes)

    def forward(self, x: Tensor, earlier: list[Tensors], training: bool, to_head: bool) -> tuple[Tensors, Tensor]:
        """Run the column, given the layer outputs of the `earlier` columns.

        Returns each layer's output by name, and the head's input. That input is complete only with `to_head`.
        """
        outputs = {}
        for layer_spec in self.layer_specs:
            name = layer_spec.name
            x = layer_spec.run(self.layers[name], x, training)  # type: ignore[arg-type]
            outputs[name] = x
            if earlier and (to_head or layer_spec is not self.layer_specs[-1]):
                lateral = self.adapters[name](torch.cat([column[name] for column in earlier], dim=1))
                x = torch.cat([x, lateral.relu()], dim=1)
        return outputs, x


class ProgressiveNetwork(nn.Module):
    """Holds one column for each task so far."""

    def __init__(self, template: SequentialNetwork) -> None:
        super().__init__()
        self._layer_specs = template.layer_specs
        self.columns = nn.ModuleList()
        # A closure holds the template, since as an attribute its weights would become part of this model.
        self._new_column = lambda: TaskColumn(template, len(self.columns))

    def add_task(self) -> None:
        """Freeze the existing columns, and add a new one."""
        self.columns.requires_grad_(False).append(self._new_column())

    def subnetwork(self, task: int) -> Tensors:
        """For each layer, a mask over the units of all columns. A task uses its own column and all earlier ones."""
        is_used = torch.arange(len(self.columns)) <= task
        return {layer_spec.name: is_used.repeat_interleave(layer_spec.units) for layer_spec in self._layer_specs}

    def forward(self, x: Tensor, task: int) -> Tensor:
        """The logits of a task."""
        earlier: list[Tensors] = []
        for column in self.columns[:task]:
            outputs, _ = column(x, earlier, training=False, to_head=False)
            earlier.append(outputs)
        own = self.columns[task]
        _, features = own(x, earlier, self.training, to_head=True)
        return own.get_submodule("head")(features)
