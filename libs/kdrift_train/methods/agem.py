"""A-GEM: Chaudhry, Ranzato, Rohrbach and Elhoseiny, "Efficient Lifelong Learning with A-GEM", ICLR 2019."""

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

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
        reference = torch.autograd.grad(loss, parameters, allow_unused=True)
        reached = [(p, r) for p, r in zip(parameters, reference, strict=True) if r is not None]
        for parameter, _ in reached:
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        project([p.grad for p, _ in reached if p.grad is not None], [r for _, r in reached])

    def end_task(self, model: MultiHead, data: Batch) -> None:
        order = torch.randperm(len(data.y), generator=self._generator)
        self._memory.add(Batch(data.x[order], data.y[order], data.task))


def project(gradient: list[Tensor], reference: list[Tensor]) -> None:
    """Make `g` into `g - (g . r / r . r) r` if `g . r < 0`. Both come in parts, and both are written to."""
    if _dot(gradient, reference) < 0:
        # In float32 the square of a well-fitted memory's gradient can underflow to zero.
        largest = torch.stack([bound for r in reference for bound in r.aminmax()]).abs().max()
        for r in reference:
            r.div_(largest)
        share = float(_dot(gradient, reference) / _dot(reference, reference))
        for g, r in zip(gradient, reference, strict=True):
            g.sub_(r, alpha=share)


def _dot(one: list[Tensor], other: list[Tensor]) -> Tensor:
    return torch.stack([a.flatten().dot(b.flatten()) for a, b in zip(one, other, strict=True)]).sum()
