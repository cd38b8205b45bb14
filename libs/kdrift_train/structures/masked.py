"""A sequential network in which each task uses its own set of weights."""

import torch
from torch import Tensor, nn

from kdrift_train.method import Tensors
from kdrift_train.networks.sequential import SequentialNetwork


class Masked(nn.Module):
    """The buffer `masks.<task>.<layer>` has the shape of the layer's weight, and is true where the task uses it."""

    def __init__(self, net: SequentialNetwork) -> None:
        super().__init__()
        self.net = net
        self.masks = nn.ModuleList()

    def add_task(self) -> None:
        """Add masks for the next task, which are all false until it has been trained."""
        self.masks.append(nn.Module())
        for name, layer in self.net.layers().items():
            self.masks[-1].register_buffer(name, torch.zeros_like(layer.weight, dtype=torch.bool))

    def subnetwork(self, task: int) -> Tensors:
        """The task's mask for each layer. These are the buffers themselves, so writing to them changes the model."""
        return dict(self.masks[task].named_buffers())

    def forward(self, x: Tensor, task: int, masks: Tensors | None = None) -> Tensor:
        """The logits of a task. `masks` replaces the task's stored masks."""
        return self.net.heads[task](self.net.features(x, masks=masks or self.subnetwork(task)))
