"""A quadratic pull towards the last task's solution, for EWC and IMM."""

from typing import ClassVar

import torch
from pydantic import PrivateAttr
from torch import Tensor

from kdrift_train.loop import TaskTrainer
from kdrift_train.method import Batch, Method
from kdrift_train.networks.multihead import MultiHead


class Anchored(Method[MultiHead]):
    """Starts from `_kept["last.<key>"]`, and adds `stiffness / 2 * (weight - last) ** 2` to the loss."""

    static: ClassVar[bool] = True

    _springs: list[tuple[Tensor, Tensor, Tensor]] = PrivateAttr(default_factory=list)

    def stiffness(self, key: str) -> Tensor:
        """Of each entry of a shared parameter."""
        raise NotImplementedError

    def learn(self, model: MultiHead, data: Batch, course: TaskTrainer) -> None:
        self._springs = []
        for key, parameter in model.shared_parameters().items() if self._kept else ():
            last = self._kept[f"last.{key}"]
            parameter.detach().copy_(last)
            # A stiffer spring would overshoot its anchor in one step, and then diverge.
            self._springs.append((parameter, last, self.stiffness(key).clamp(max=1 / course.settings.learning_rate)))
        super().learn(model, data, course)

    @torch.no_grad()
    def after_backward(self, model: MultiHead, batch: Batch) -> None:
        for parameter, last, stiffness in self._springs:
            assert parameter.grad is not None
            parameter.grad.addcmul_(stiffness, parameter - last)

    def end_task(self, model: MultiHead, data: Batch) -> None:
        self._kept |= {f"last.{key}": value.detach().clone() for key, value in model.shared_parameters().items()}

    def accumulate(self, name: str, value: Tensor) -> Tensor:
        """Add to a sum over tasks, and return it."""
        self._kept[name] = self._kept[name] + value if name in self._kept else value
        return self._kept[name]
