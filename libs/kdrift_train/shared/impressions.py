"""Data impressions: inputs that are synthesised from a trained network alone, to stand in for its training data.

They come from Nayak et al., "Zero-Shot Knowledge Distillation in Deep Networks", ICML 2019.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from kdrift_train.cuda_graphs import CudaGraphStep
from kdrift_train.loop import new_optimiser

BETAS = (1.0, 0.1)
TEMPERATURE = 20
_LEAST_CONCENTRATION = 1e-3


def soft_labels(similarity: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw soft labels `[count, class]`, each from `Dirichlet(beta * similarity[c])`.

    The draws cycle through every class `c` with the first of `BETAS`, then through every class with the next.
    """
    random = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
    rows = similarity.double().clamp(min=_LEAST_CONCENTRATION).cpu().numpy()
    concentrations = [beta * row for beta in BETAS for row in rows]
    labels = [random.dirichlet(concentrations[index % len(concentrations)]) for index in range(count)]
    return torch.tensor(np.stack(labels)).to(similarity)


def distillation_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy between soft labels and the softmax of the logits at `TEMPERATURE`."""
    return cross_entropy(logits / TEMPERATURE, labels)


def craft(network: Callable[[Tensor], Tensor], noise: Tensor, labels: Tensor, steps: int, rate: float) -> Tensor:
    """Make impressions: optimise `noise[count, ...]` with Adam, so that the network predicts `labels[count, class]`.

    Only the inputs are optimised. The network's weights do not change.
    """
    x = noise.clone().requires_grad_()
    optimiser = new_optimiser("adam", [x], rate)

    def step() -> None:
        optimiser.zero_grad()
        # The loss is a sum over impressions. A mean would shrink the gradients towards Adam's epsilon for large counts.
        (len(x) * distillation_loss(network(x), labels)).backward(inputs=[x])
        optimiser.step()

    take_step = CudaGraphStep(step, x.device)
    for _ in range(steps):
        take_step()
    return x.detach()
