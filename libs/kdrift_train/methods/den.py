"""DEN: Yoon, Yang, Lee and Hwang, "Lifelong Learning with Dynamically Expandable Networks", ICLR 2018."""

import math
from collections.abc import Callable
from functools import partial

import torch
from pydantic import NonNegativeFloat, PrivateAttr
from torch import Tensor
from torch.nn.functional import cross_entropy, softshrink

from kdrift_core.numerics.shapes import corner
from kdrift_train.loop import TaskTrainer, logits_of
from kdrift_train.method import Batch, Tensors
from kdrift_train.shared.growing import Growing
from kdrift_train.structures.gated import Gated


class DEN(Growing):
    """Retrains the units that a sparse head draws on, adds units if the loss stays high, and splits those that drift.

    Each penalty is applied by its proximal step, so that L1 and the group lasso give exact zeros.
    """

    lasso: NonNegativeFloat = 1e-4
    group_lasso: NonNegativeFloat = 1e-3
    pull: NonNegativeFloat = 1.0
    loss_threshold: NonNegativeFloat = 0.02
    drift_threshold: NonNegativeFloat = 0.02
    growth: NonNegativeFloat = 0.1
    """The most that expanding, and that splitting, may add to a layer, as a share of its first size."""

    _penalties: list[Callable[[], object]] = PrivateAttr(default_factory=list)

    def learn(self, model: Gated, data: Batch, course: TaskTrainer) -> None:
        rate, brief, task = course.settings.learning_rate, math.ceil(course.settings.epochs / 5), data.task
        old = {name: layer.weight.detach().clone() for name, layer in model.net.layers().items()}
        biases = {name: layer.get_parameter("bias").detach().clone() for name, layer in model.net.layers().items()}

        def fit(free: Tensors | None, penalties: list[Callable[[], object]], epochs: int | None = None) -> None:
            self._freedom = model.freedom({name: 1 - units for name, units in free.items()}) if free else []
            self._penalties = penalties
            course.fit(model, self, data, epochs)

        def sparse(*weights: Tensor) -> list[Callable[[], object]]:
            return [partial(_shrink, weight, rate * self.lasso) for weight in weights]

        def held() -> list[Callable[[], object]]:
            layers, share = model.net.layers(), rate * self.pull / (1 + rate * self.pull)
            return [partial(_corner(layers[name].weight, was).lerp_, was, share) for name, was in old.items()]

        if not task:
            return fit(model.subnetwork(task), sparse(*(layer.weight for layer in model.net.layers().values())))
        fit(None, sparse(model.net.heads[task].get_parameter("weight")), brief)
        fit(selection(model, task), held(), brief)
        if cross_entropy(logits_of(model, data), data.y) > self.loss_threshold:
            for link in model.net.links:
                model.grow(link.name, round(self.growth * link.units), task)
            new = {name: 1 - used for name, used in model.used_before(task).items()}
            rows = {name: layer.weight.detach()[len(old[name]) :] for name, layer in model.net.layers().items()}
            fit(new, [partial(_shrink_rows, part, rate * self.group_lasso) for part in rows.values()], brief)
            for name, layer in model.net.layers().items():
                model.select(name, ((layer.weight.flatten(1) != 0).any(dim=1) | (new[name] == 0)).nonzero()[:, 0])
        self._split(model, old, biases, task)
        fit(model.subnetwork(task), held())
        return None

    @torch.no_grad()
    def after_step(self, model: Gated, batch: Batch) -> None:
        for penalty in self._penalties:
            penalty()

    @torch.no_grad()
    def _split(self, model: Gated, old: Tensors, biases: Tensors, task: int) -> None:
        """The units that drifted most go back to what they were, and copies carry on from where they are."""
        for link in model.net.links:
            layer, was = model.net.layers()[link.name], old[link.name]
            drift, units = (_corner(layer.weight, was) - was).flatten(1).norm(dim=1).sort(descending=True)
            units, before = units[drift > self.drift_threshold][: round(self.growth * link.units)], len(layer.weight)
            model.grow(link.name, len(units), task)
            for parameter, earlier in zip(layer.parameters(), (was, biases[link.name]), strict=True):
                parameter[before:] = parameter[units]
                _corner(parameter, earlier)[units] = earlier[units]


def selection(model: Gated, task: int) -> Tensors:
    """By layer, 1 for each unit from which a path of non-zero weights leads to the task's head."""
    reads: Tensor = model.net.heads[task].get_parameter("weight")
    found = {}
    for name, layer in reversed(model.net.layers().items()):
        reached = (reads != 0).any(dim=0).view(len(layer.weight), -1).any(dim=1)
        found[name], reads = reached.to(layer.weight.dtype), layer.weight[reached]
    return found


def _corner(grown: Tensor, earlier: Tensor) -> Tensor:
    """The part of a parameter that it had before it grew."""
    return grown.detach()[corner(earlier)]


def _shrink(weight: Tensor, amount: float) -> None:
    weight.copy_(softshrink(weight, amount))


def _shrink_rows(rows: Tensor, amount: float) -> None:
    norms = torch.linalg.vector_norm(rows, dim=tuple(range(1, rows.dim())), keepdim=True)
    rows.mul_((1 - amount / norms.clamp(min=1e-30)).clamp(min=0))
