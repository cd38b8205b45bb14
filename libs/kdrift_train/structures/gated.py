"""A sequential network in which each task uses its own set of units, and whose layers can grow."""

import torch
from torch import Tensor, nn

from kdrift_train.method import Tensors
from kdrift_train.networks.sequential import Layer, SequentialNetwork

GradientFactors = list[tuple[Tensor, Tensor]]
"""Pairs of a parameter and the factor for each entry of its gradient. A factor of 0 freezes the entry."""


class Gated(nn.Module):
    """The buffer `gates.<layer>[task, unit]` is 1 where a task uses a unit, and 0 elsewhere."""

    def __init__(self, net: SequentialNetwork) -> None:
        super().__init__()
        self.net = net
        self.gates = nn.Module()
        for layer_spec in net.layer_specs:
            self.gates.register_buffer(layer_spec.name, torch.zeros(net.spec.tasks, layer_spec.units))

    def subnetwork(self, task: int) -> Tensors:
        """The task's gates `[unit]` in each layer. They are views, so writing to them changes the model."""
        return {name: gates[task] for name, gates in self.gates.named_buffers()}

    def used_before(self, task: int) -> Tensors:
        """For each layer, a vector `[unit]` that is 1 where any earlier task uses the unit."""
        return {name: gates[:task].sum(dim=0).clamp(max=1) for name, gates in self.gates.named_buffers()}

    def forward(self, x: Tensor, task: int, gates: Tensors | None = None) -> Tensor:
        """The logits of a task. `gates` replaces the task's stored gates."""
        return self.net.heads[task](self.net.features(x, gates or self.subnetwork(task)))

    def gradient_masks(self, used: Tensors) -> GradientFactors:
        """Masks that freeze what the `used` units compute: their biases, and the weights between two used units.

        A weight's mask is `1 - min(used_out, used_in)`, as in HAT (Serra et al., 2018). All pixels count as used.
        """
        masks: GradientFactors = []
        used_in = None
        for name, layer in self.net.layers().items():
            assert layer.bias is not None
            frozen = used[name][:, None].expand(-1, layer.weight[0].numel())
            if used_in is not None:
                weights_per_input = frozen.shape[1] // len(used_in)
                frozen = torch.minimum(frozen, used_in.repeat_interleave(weights_per_input))
            masks.append((layer.weight, (1 - frozen).view_as(layer.weight)))
            masks.append((layer.bias, 1 - used[name]))
            used_in = used[name]
        return masks

    @torch.no_grad()
    def grow(self, name: str, count: int, task: int) -> None:
        """Add `count` units to a layer, for `task` alone. Their outgoing weights are zero, so no output changes."""
        if not count:
            return
        layer = self.net.layers()[name]
        index = list(self.net.layers()).index(name)
        layer_spec = self.net.layer_specs[index]
        side = self.net.input_sides[index]
        old_size = len(layer.weight)
        channels = layer.weight.shape[1] if layer_spec.kernel else layer.weight.shape[1] // side**2
        new_units = layer_spec.new_layer(channels, side, count).to(layer.weight)
        # Copies of unit 0 make room for the new units. Their values are overwritten below.
        self.select(name, torch.cat([torch.arange(old_size), torch.zeros(count, dtype=torch.long)]))
        for parameter, values in zip(layer.parameters(), new_units.parameters(), strict=True):
            parameter[old_size:] = values
        for reader in self._readers(name):
            reader.weight.view(len(reader.weight), old_size + count, -1)[:, old_size:] = 0
        gates = self.gates.get_buffer(name)
        gates[:, old_size:] = 0
        gates[task, old_size:] = 1

    @torch.no_grad()
    def select(self, name: str, units: Tensor) -> None:
        """Rebuild a layer from the units at these indexes, each with its gates and its outgoing weights."""
        layer = self.net.layers()[name]
        old_size = len(layer.weight)
        units = units.to(layer.weight.device)
        for reader in self._readers(name):
            rows, _, *kernel = reader.weight.shape
            reader.weight = nn.Parameter(reader.weight.view(rows, old_size, -1)[:, units].reshape(rows, -1, *kernel))
        for key, parameter in list(layer.named_parameters()):
            layer.register_parameter(key, nn.Parameter(parameter[units]))
        self.gates.register_buffer(name, self.gates.get_buffer(name)[:, units])

    def _readers(self, name: str) -> list[Layer]:
        """The layers that read a layer's output: the next hidden layer, or all heads after the last one."""
        layers = self.net.layers()
        names = list(layers)
        if name == names[-1]:
            return [head for head in self.net.heads if isinstance(head, nn.Linear)]
        return [layers[names[names.index(name) + 1]]]


def scale_gradients(factors: GradientFactors) -> None:
    """Multiply each parameter's gradient by its factor."""
    for parameter, factor in factors:
        if parameter.grad is not None:
            parameter.grad.mul_(factor)
