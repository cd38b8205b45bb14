"""The diagonal of the empirical Fisher information."""

import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy

from kdrift_train.method import Batch, Tensors
from kdrift_train.networks.multihead import MultiHead


def fisher(model: MultiHead, data: Batch, samples: int, generator: torch.Generator) -> Tensors:
    """For each shared parameter, the mean over a random `samples` of each one's own squared gradient, in eval mode."""
    model.eval()
    body = {key: value.detach() for key, value in model.shared_parameters().items()}

    def loss(values: Tensors, x: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(functional_call(model, values, (x[None], data.task)), y[None])

    chosen = torch.randperm(len(data.y), generator=generator)[:samples].to(data.y.device)
    room = 2**27 if chosen.is_cuda else 2**22
    total = {key: torch.zeros_like(value) for key, value in body.items()}
    with torch.no_grad():
        for part in chosen.split(max(1, room // sum(value.numel() for value in body.values()))):
            for key, gradients in vmap(grad(loss), (None, 0, 0))(body, data.x[part], data.y[part]).items():
                total[key] += gradients.square_().sum(dim=0)
    return {key: value / len(chosen) for key, value in total.items()}
