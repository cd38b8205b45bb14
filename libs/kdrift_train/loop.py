"""The training loop that all methods share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kdrift_train.cuda_graphs import CudaGraphStep
from kdrift_train.method import Batch, Method, Model
from kdrift_train.settings import TrainingSettings

EVALUATION_BATCH_SIZE = 512


def count_steps(samples: int, settings: TrainingSettings) -> int:
    """How many updates a task of this size takes."""
    return settings.epochs * math.ceil(samples / settings.batch_size)


def new_optimiser(kind: str, parameters: list[Tensor], rate: float) -> torch.optim.Optimizer:
    """Plain SGD or Adam, with no weight decay, so that a weight whose gradient is always zero never changes."""
    on_gpu = parameters[0].is_cuda
    # A CUDA graph sees a change of the learning rate only if the rate is a tensor.
    lr: Any = torch.tensor(rate, dtype=torch.float32, device=parameters[0].device) if on_gpu else rate
    if kind == "adam":
        return torch.optim.Adam(parameters, lr, fused=True, capturable=on_gpu)
    return torch.optim.SGD(parameters, lr, fused=on_gpu)


@dataclass(frozen=True)
class TaskTrainer:
    """Runs the epochs of a task. `generator` shuffles the samples, and `on_step` is called after each update."""

    settings: TrainingSettings
    generator: torch.Generator
    on_step: Callable[[], None] = lambda: None

    def fit(self, model: Model, method: Method[Model], data: Batch, epochs: int | None = None) -> None:
        """Minimise a method's loss with a new optimiser. The data must be on the model's device."""
        settings = self.settings
        device = data.y.device
        epochs = epochs or settings.epochs
        optimiser = new_optimiser(settings.optimiser, method.trained(model, data.task), settings.learning_rate)
        (group,) = optimiser.param_groups

        def step(rows: Tensor, epoch_progress: Tensor) -> None:
            batch = Batch(data.x.index_select(0, rows), data.y.index_select(0, rows), data.task, epoch_progress)
            optimiser.zero_grad()
            method.loss(model, batch).backward(inputs=group["params"])
            method.after_backward(model, batch)
            optimiser.step()
            method.after_step(model, batch)

        model.train()
        take_step = CudaGraphStep(step, device) if method.cuda_graph_safe else step
        for epoch in range(epochs):
            if settings.decay and epoch > 0:
                group["lr"] *= (epochs - epoch) / (epochs - epoch + 1)
            batches = torch.randperm(len(data.y), generator=self.generator).to(device).split(settings.batch_size)
            # Counting down and flipping makes the last value 1 even if the epoch has only one batch.
            progress = torch.linspace(1, 0, len(batches), device=device).flip(0)
            for rows, epoch_progress in zip(batches, progress, strict=True):
                take_step(rows, epoch_progress)
                self.on_step()
        optimiser.zero_grad()


def learn_task(model: Model, method: Method[Model], data: Batch, trainer: TaskTrainer) -> None:
    """Train a model on one task, calling the method's hooks before and after."""
    method.add_task(model, data.task)
    method.learn(model.to(data.x.device), data, trainer)
    method.end_task(model, data)


@torch.no_grad()
def logits_of(model: torch.nn.Module, data: Batch) -> Tensor:
    """The model's logits `[sample, class]` for the data. The model is left in eval mode."""
    model.eval()
    return torch.cat([model(x, data.task) for x in data.x.split(EVALUATION_BATCH_SIZE)])
