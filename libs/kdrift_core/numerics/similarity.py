"""How alike the subnetworks of tasks are, and the classes of one task (DSN; Gao et al., 2023)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize


def mask_similarity(masks: Sequence[Mapping[str, Tensor]]) -> Tensor:
    """`[task, task]`: the cosine between two tasks' masks, averaged over the layers. An empty mask gives 0."""
    layers = (torch.stack([task[name].flatten() for task in masks]).float() for name in masks[0])
    return torch.stack([_cosines(layer) for layer in layers]).mean(dim=0)


def class_similarity(rows: Tensor) -> Tensor:
    """`[class, class]`: the cosines between a head's `rows[class, feature]`, each row scaled to run from 0 to 1."""
    cosines = _cosines(rows)
    least, most = cosines.aminmax(dim=1, keepdim=True)
    return torch.where(most > least, (cosines - least) / (most - least), 1)


def _cosines(rows: Tensor) -> Tensor:
    unit = normalize(rows, dim=1)
    return unit @ unit.T
