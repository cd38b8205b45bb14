"""Experience replay: Chaudhry et al., "On Tiny Episodic Memories in Continual Learning", 2019."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from kdrift_train.method import Batch
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.memory import Rehearsal


class RingReplay(Rehearsal):
    """Adds as many stored samples to each batch as it has new ones. Each sample is scored on its own task's head."""

    def loss(self, model: MultiHead, batch: Batch) -> Tensor:
        if not self._memory:
            return super().loss(model, batch)
        current = batch.x, batch.y, torch.full_like(batch.y, batch.task)
        stored = self._memory.sample(len(batch.y), self._generator)
        x, y, task = (torch.cat(pair) for pair in zip(current, stored, strict=True))
        return cross_entropy(model.forward_mixed(x, task), y)

    def after_step(self, model: MultiHead, batch: Batch) -> None:
        self._memory.add(batch)
