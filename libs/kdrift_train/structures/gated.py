"""A chain in which each task uses its own set of units, and which can gain units."""

import torch
from torch import Tensor, nn

from kdrift_train.method import Tensors
from kdrift_train.networks.chain import Chain


class Gated(nn.Module):
    """`gates.<layer>[task, unit]` is 1 where a task uses a unit, and 0 elsewhere."""

    def __init__(self, net: Chain) -> None:
        super().__init__()
        self.net, self.gates = net, nn.Module()
        for link in net.links:
            self.gates.register_buffer(link.name, torch.zeros(net.plan.tasks, link.units))

    def subnetwork(self, task: int) -> Tensors:
        """By layer, `[unit]`. Writing to these changes the task's gates."""
        return {name: gates[task] for name, gates in self.gates.named_buffers()}

    def used_before(self, task: int) -> Tensors:
        """By layer, `[unit]`: 1 where an earlier task uses it."""
        return {name: gates[:task].sum(dim=0).clamp(max=1) for name, gates in self.gates.named_buffers()}

    def forward(self, x: Tensor, task: int, gates: Tensors | None = None) -> Tensor:
        """The logits of a task, through its stored gates or through those given."""
        return self.net.heads[task](self.net.features(x, gates or self.subnetwork(task)))

    def freedom(self, used: Tensors) -> list[tuple[Tensor, Tensor]]:
        """Each layer's parameters, with 0 for the entries that the `used` units depend on, and 1 for the rest.

        A weight is taken if both of its units are: `1 - min(used_out, used_in)`. All of the input counts as used.
        """
        found: list[tuple[Tensor, Tensor]] = []
        used_in = None
        for name, layer in self.net.layers().items():
            assert layer.bias is not None
            taken = used[name][:, None].expand(-1, layer.weight[0].numel())
            if used_in is not None:
                taken = torch.minimum(taken, used_in.repeat_interleave(taken.shape[1] // len(used_in)))
            found += [(layer.weight, (1 - taken).view_as(layer.weight)), (layer.bias, 1 - used[name])]
            used_in = used[name]
        return found

    @torch.no_grad()
    def grow(self, name: str, count: int, task: int) -> None:
        """Give `task` new units in a layer. Its function stays as it is, since what reads them starts at zero."""
        if not count:
            return
        index, layer = list(self.net.layers()).index(name), self.net.layers()[name]
        link, side, before = self.net.links[index], self.net.sides[index], len(layer.weight)
        channels = layer.weight.shape[1] if link.kernel else layer.weight.shape[1] // side**2
        fresh = link.new_layer(channels, side, count).to(layer.weight)
        self.select(name, torch.cat([torch.arange(before), torch.zeros(count, dtype=torch.long)]))
        for parameter, values in zip(layer.parameters(), fresh.parameters(), strict=True):
            parameter[before:] = values
        for reader in self._readers(name):
            reader.weight.view(len(reader.weight), before + count, -1)[:, before:] = 0
        gates = self.gates.get_buffer(name)
        gates[:, before:] = 0
        gates[task, before:] = 1

    @torch.no_grad()
    def select(self, name: str, units: Tensor) -> None:
        """Rebuild a layer from these of its units, in this order, with their gates and the weights that read them."""
        layer = self.net.layers()[name]
        before, units = len(layer.weight), units.to(layer.weight.device)
        for reader in self._readers(name):
            rows, _, *kernel = reader.weight.shape
            reader.weight = nn.Parameter(reader.weight.view(rows, before, -1)[:, units].reshape(rows, -1, *kernel))
        for key, parameter in list(layer.named_parameters()):
            layer.register_parameter(key, nn.Parameter(parameter[units]))
        self.gates.register_buffer(name, self.gates.get_buffer(name)[:, units])

    def _readers(self, name: str) -> list[nn.Linear | nn.Conv2d]:
        names, layers = zip(*self.net.layers().items(), strict=True)
        return list(layers[names.index(name) + 1 :][:1]) or [h for h in self.net.heads if isinstance(h, nn.Linear)]


def restrict(freedom: list[tuple[Tensor, Tensor]]) -> None:
    """Multiply each parameter's gradient by its factor."""
    for parameter, factor in freedom:
        if parameter.grad is not None:
            parameter.grad.mul_(factor)
