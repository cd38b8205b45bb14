"""A-GEM: Chaudhry, Ranzato, Rohrbach and Elhoseiny, "Efficient Lifelong Learning with A-GEM", ICLR 2019."""

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from kdrift_train.method import Batch
from kdrift_train.networks.multihead import MultiHead
from kdrift_train.shared.memory import Rehearsal


class AGEM(Rehearsal):
    """Projects each gradient so that, to first order, the step does not raise the loss on stored earlier samples."""

    reference_batch: PositiveInt = 256

    def after_backward(self, model: MultiHead, batch: Batch) -> None:
        if not self._memory:
            return
        x, y, task = self._memory.sample(self.reference_batch, self._generator)
        parameters = list(model.parameters())
        loss = cross_entropy(model.forward_mixed(x, task), y)
        reference = torch.autograd.grad(loss, parameters, allow_unused=True)
        gradient_parts, reference_parts = [], []
        for parameter, part in zip(parameters, reference, strict=True):
            if part is None:
                continue
            if parameter.grad is None:  # An earlier task's head gets no gradient from the current batch.
                parameter.grad = torch.zeros_like(parameter)
            gradient_parts.append(parameter.grad)
            reference_parts.append(part)
        project(gradient_parts, reference_parts)

    def end_task(self, model: MultiHead, data: Batch) -> None:
        order = torch.randperm(len(data.y), generator=self._generator)
        self._memory.add(Batch(data.x[order], data.y[order], data.task))


def project(gradient: list[Tensor], reference: list[Tensor]) -> None:
    """If the gradient `g` conflicts with the reference `r` (`g . r < 0`), change it to `g - (g . r / r . r) r`.

    Both vectors are given as one tensor for each parameter, and both are changed in place.
    """
    if _dot(gradient, reference) < 0:
        # Once the memory is fitted well, `r . r` can underflow to zero in float32. So `r` is rescaled first.
        largest = torch.stack([bound for part in reference for bound in part.aminmax()]).abs().max()
        for part in reference:
            part.div_(largest)
        coefficient = float(_dot(gradient, reference) / _dot(reference, reference))
        for gradient_part, reference_part in zip(gradient, reference, strict=True):
            gradient_part.sub_(reference_part, alpha=coefficient)


def _dot(one: list[Tensor], other: list[Tensor]) -> Tensor:
    return torch.stack([a.flatten().dot(b.flatten()) for a, b in zip(one, other, strict=True)]).sum()
