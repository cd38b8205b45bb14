"""Inputs made up from a network alone: Nayak et al., "Zero-Shot Knowledge Distillation in Deep Networks", 2019."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from kdrift_train.cuda_graphs import Replayed
from kdrift_train.loop import new_optimiser

BETAS = (1.0, 0.1)
TEMPERATURE = 20
_LEAST_CONCENTRATION = 1e-3


def soft_labels(similarity: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`[count, class]`, drawn from `Dirichlet(beta * similarity[c])`, going round the classes c and then the betas."""
    random = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
    rows = similarity.double().clamp(min=_LEAST_CONCENTRATION).cpu().numpy()
    kinds = [beta * row for beta in BETAS for row in rows]
    return torch.tensor(np.stack([random.dirichlet(kinds[index % len(kinds)]) for index in range(count)])).to(
        similarity
    )


def mismatch(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of soft labels at the temperature of the impressions."""
    return cross_entropy(logits / TEMPERATURE, labels)


def craft(network: Callable[[Tensor], Tensor], noise: Tensor, labels: Tensor, steps: int, rate: float) -> Tensor:
    """Move `noise[count, ...]` by Adam until the network gives `labels[count, class]`. The network stays as it is."""
    x = noise.clone().requires_grad_()
    optimiser = new_optimiser("adam", [x], rate)

    def step() -> None:
        optimiser.zero_grad()
        # The sum, so that Adam's epsilon weighs the same however many there are.
        (len(x) * mismatch(network(x), labels)).backward(inputs=[x])
        optimiser.step()

    take = Replayed(step, x.device)
    for _ in range(steps):
        take()
    return x.detach()
