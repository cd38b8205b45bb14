"""A-GEM: Chaudhry, Ranzato, Rohrbach and Elhoseiny, "Efficient Lifelong Learning with A-GEM", ICLR 2019."""

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from kdrift_train.method import Batch
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.memory import Rehearsal


class AGEM(Rehearsal):
    """No step may raise the mean loss on stored samples of earlier tasks, to first order."""

    reference_batch: PositiveInt = 256

    def after_backward(self, model: MultiHead, batch: Batch) -> None:
        if not self._memory:
            return
        x, y, task = self._memory.sample(self.reference_batch, self._generator)
        parameters = list(model.parameters())
        loss = cross_entropy(model.forward_mixed(x, task), y)
        reference = parameters_to_vector(torch.autograd.grad(loss, parameters, materialize_grads=True))
        gradient = parameters_to_vector(torch.zeros_like(p) if p.grad is None else p.grad for p in parameters)
        parts = project(gradient, reference).split([p.numel() for p in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)

    def end_task(self, model: MultiHead, data: Batch) -> None:
        order = torch.randperm(len(data.y), generator=self._generator)
        self._memory.add(Batch(data.x[order], data.y[order], data.task))


def project(gradient: Tensor, reference: Tensor) -> Tensor:
    """`g - (g . r / r . r) r` if `g . r < 0`, and otherwise `g`."""
    # In float32 the square of a well-fitted memory's gradient can underflow to zero.
    g, r = gradient.double(), reference.double()
    overlap = g.dot(r)
    return torch.where(overlap < 0, g - overlap / r.dot(r) * r, g).to(gradient.dtype)
