"""What all networks share: common features, and one linear head per task."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Blueprint(NamedTuple):
    """What a network is built for: square images, and tasks of equally many classes."""

    channels: int
    side: int
    tasks: int
    classes: int
    width: int
    dropout: float = 0


class MultiHead(nn.Module):
    """A subclass builds its layers, calls `add_heads`, and defines `features`."""

    def add_heads(self, features: int, tasks: int, classes: int) -> None:
        """Give each of `tasks` tasks a head with `classes` outputs."""
        self.heads = nn.ModuleList(nn.Linear(features, classes) for _ in range(tasks))

    def shared_parameters(self) -> dict[str, nn.Parameter]:
        """The parameters that all tasks share."""
        return {key: value for key, value in self.named_parameters() if not key.startswith("heads.")}

    def features(self, x: Tensor) -> Tensor:
        """`x[sample, channel, height, width]` to `[sample, feature]`."""
        raise NotImplementedError

    def forward(self, x: Tensor, task: int) -> Tensor:
        """The logits `[sample, class]` of one task."""
        return self.heads[task](self.features(x))

    def forward_mixed(self, x: Tensor, task: Tensor) -> Tensor:
        """The logits `[sample, class]` of a batch from several tasks, each sample on head `task[sample]`."""
        features = self.features(x)
        logits = torch.stack([head(features) for head in self.heads], dim=1)
        return logits[torch.arange(len(x), device=x.device), task]
