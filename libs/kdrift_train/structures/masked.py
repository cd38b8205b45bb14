"""A chain in which each task uses its own set of weights."""

import torch
from torch import Tensor, nn

from kdrift_train.method import Tensors
from kdrift_train.networks.chain import Chain


class Masked(nn.Module):
    """`masks.<task>.<layer>` has the shape of the layer's weight, and is true where the task uses it."""

    def __init__(self, net: Chain) -> None:
        super().__init__()
        self.net, self.masks = net, nn.ModuleList()

    def add_task(self) -> None:
        """Make room for the next task's masks."""
        self.masks.append(nn.Module())
        for name, layer in self.net.layers().items():
            self.masks[-1].register_buffer(name, torch.zeros_like(layer.weight, dtype=torch.bool))

    def subnetwork(self, task: int) -> Tensors:
        """By layer. Writing to these changes the task's masks."""
        return dict(self.masks[task].named_buffers())

    def forward(self, x: Tensor, task: int, masks: Tensors | None = None) -> Tensor:
        """The logits of a task, through its stored masks or through those given."""
        return self.net.heads[task](self.net.features(x, masks=masks or self.subnetwork(task)))
