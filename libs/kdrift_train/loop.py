"""The one training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kdrift_train.cuda_graphs import Replayed
from kdrift_train.method import Batch, Method, Model
from kdrift_train.settings import Settings


def count_steps(samples: int, settings: Settings) -> int:
    """How many updates a task of this size takes."""
    return settings.epochs * math.ceil(samples / settings.batch_size)


def new_optimiser(kind: str, parameters: list[Tensor], rate: float) -> torch.optim.Optimizer:
    """SGD or Adam, without momentum of SGD or weight decay: a zero gradient must leave a weight as it is."""
    on_gpu = parameters[0].is_cuda
    # A replayed step sees a change of the rate only if the rate is a tensor.
    lr: Any = torch.tensor(rate, dtype=torch.float32, device=parameters[0].device) if on_gpu else rate
    if kind == "adam":
        return torch.optim.Adam(parameters, lr, fused=True, capturable=on_gpu)
    return torch.optim.SGD(parameters, lr, fused=on_gpu)


@dataclass(frozen=True)
class TaskTrainer:
    """How a task is gone through: the settings, and the generator that orders the samples."""

    settings: Settings
    generator: torch.Generator
    on_step: Callable[[], None] = lambda: None

    def fit(self, model: Model, method: Method[Model], data: Batch, epochs: int | None = None) -> None:
        """Minimise a method's loss with a new optimiser. The data is on the model's device."""
        settings, device = self.settings, data.y.device
        optimiser = new_optimiser(settings.optimiser, method.trained(model, data.task), settings.learning_rate)
        (group,), epochs = optimiser.param_groups, epochs or settings.epochs

        def step(chosen: Tensor, through: Tensor) -> None:
            batch = Batch(data.x.index_select(0, chosen), data.y.index_select(0, chosen), data.task, through)
            optimiser.zero_grad()
            method.loss(model, batch).backward(inputs=group["params"])
            method.after_backward(model, batch)
            optimiser.step()
            method.after_step(model, batch)

        model.train()
        take = Replayed(step, device) if method.static else step
        for epoch in range(epochs):
            if settings.decay and epoch:
                group["lr"] *= (epochs - epoch) / (epochs - epoch + 1)
            batches = torch.randperm(len(data.y), generator=self.generator).to(device).split(settings.batch_size)
            for chosen, through in zip(batches, torch.linspace(1, 0, len(batches), device=device).flip(0), strict=True):
                take(chosen, through)
                self.on_step()
        optimiser.zero_grad()


def learn_task(model: Model, method: Method[Model], data: Batch, course: TaskTrainer) -> None:
    """Take a model through one task."""
    method.add_task(model, data.task)
    method.learn(model.to(data.x.device), data, course)
    method.end_task(model, data)


@torch.no_grad()
def logits_of(model: torch.nn.Module, data: Batch) -> Tensor:
    """`[sample, class]` in eval mode."""
    model.eval()
    return torch.cat([model(x, data.task) for x in data.x.split(512)])
