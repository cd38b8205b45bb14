"""Networks that are a plain sequence of layers. Only these can be gated, masked or grown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from kdrift_core.errors import UsageError
from kdrift_train.networks.multihead import Blueprint, MultiHead

Layer = nn.Linear | nn.Conv2d


@dataclass(frozen=True)
class Link:
    """A convolution, or a linear layer if it has no kernel; then ReLU, dropout and pooling."""

    name: str
    units: int
    kernel: int = 0
    stride: int = 1
    pool: Literal["none", "half", "all"] = "none"
    dropout: float = 0

    def new_layer(self, channels: int, side: int, units: int | None = None) -> Layer:
        """For inputs of this size. A linear layer reads them flattened, one channel after another."""
        if self.kernel:
            return nn.Conv2d(channels, units or self.units, self.kernel, self.stride)
        return nn.Linear(channels * side**2, units or self.units)

    def new_adapter(self, columns: int) -> Layer:
        """A layer that mixes the outputs of several such links, side by side, into the size of one."""
        if self.kernel and self.pool != "all":
            return nn.Conv2d(columns * self.units, self.units, 1)
        return nn.Linear(columns * self.units, self.units)

    def side_after(self, side: int) -> int:
        """The side of the output's maps; 1 for a vector."""
        if not self.kernel or self.pool == "all":
            return 1
        return ((side - self.kernel) // self.stride + 1) // (2 if self.pool == "half" else 1)

    def run(self, layer: Layer, x: Tensor, training: bool, mask: Tensor | None = None) -> Tensor:
        """The link's output, through only the weights that `mask` keeps."""
        x = x if self.kernel else x.flatten(1)
        if mask is None:
            x = layer(x)
        elif self.kernel:
            x = functional.conv2d(x, layer.weight * mask, layer.bias, self.stride)
        else:
            x = functional.linear(x, layer.weight * mask, layer.bias)
        if self.pool == "half":
            # Pooling first gives the same values, and leaves a quarter of the work.
            x = functional.max_pool2d(x, 2)
        x = functional.dropout(x.relu(), self.dropout) if training and self.dropout else x.relu()
        return x.amax(dim=(2, 3)) if self.pool == "all" else x


class Chain(MultiHead):
    """Links, each with its layer under its own name, and the heads."""

    def __init__(self, plan: Blueprint, links: Sequence[Link]) -> None:
        super().__init__()
        self.plan, self.links = plan, list(links)
        self.sides: list[int] = []
        """The side of each link's input."""
        channels, side = plan.channels, plan.side
        for link in links:
            self.add_module(link.name, link.new_layer(channels, side))
            self.sides.append(side)
            channels, side = link.units, link.side_after(side)
        self.add_heads(channels, plan.tasks, plan.classes)

    def layers(self) -> dict[str, Layer]:
        """By name, in order."""
        return {link.name: getattr(self, link.name) for link in self.links}

    def features(
        self, x: Tensor, gates: Mapping[str, Tensor] | None = None, masks: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """By layer, `gates[unit]` multiply the outputs, and `masks` the weights."""
        for link in self.links:
            x = link.run(getattr(self, link.name), x, self.training, masks[link.name] if masks else None)
            if gates:
                x = x * (gates[link.name] if x.dim() == 2 else gates[link.name][:, None, None])
        return x


def require_chain(network: MultiHead) -> Chain:
    """The network, if it is a chain."""
    if not isinstance(network, Chain):
        raise UsageError(
            "This method needs a network without skip connections or BatchNorm. "
            "Choose --network mlp, alexnet or convnet, or --preset small where the benchmark has it."
        )
    return network
