"""DEN: Yoon, Yang, Lee and Hwang, "Lifelong Learning with Dynamically Expandable SeparateNetworks", ICLR 2018."""

import math
from collections.abc import Callable
from functools import partial

import torch
from pydantic import NonNegativeFloat, PrivateAttr
from torch import Tensor
from torch.nn.functional import cross_entropy, softshrink

from kdrift_core.numerics.shapes import shared_slices
from kdrift_train.loop import logits_of
from kdrift_train.method import Batch, Tensors, Trainer
from kdrift_train.shared.growing import Growing
from kdrift_train.structures.gated import Gated

ProximalStep = Callable[[], object]
"""Applies one penalty to the weights, in place, after an update."""
_SHORT_FIT_DIVISOR = 5
"""The fits that prepare a task's final fit take the number of epochs divided by this."""


class DEN(Growing):
    """Learns each task after the first in three phases: selective retraining, expansion and splitting.

    Each penalty is applied by its proximal step, so that L1 and the group lasso give exact zeros.
    """

    lasso: NonNegativeFloat = 1e-4
    group_lasso: NonNegativeFloat = 1e-3
    pull: NonNegativeFloat = 1.0
    """The strength of the L2 penalty towards the weights from before the task."""
    loss_threshold: NonNegativeFloat = 0.02
    """The network is expanded if the loss after selective retraining is above this."""
    drift_threshold: NonNegativeFloat = 0.02
    """A unit may be split if its incoming weights have moved further than this, in the L2 norm."""
    growth: NonNegativeFloat = 0.1
    """Expansion and splitting may each add at most this share of a layer's original size."""

    _proximal_steps: list[ProximalStep] = PrivateAttr(default_factory=list)

    def learn(self, model: Gated, data: Batch, course: Trainer) -> None:
        task = data.task
        layers = model.net.layers()
        rate = course.settings.learning_rate
        few_epochs = math.ceil(course.settings.epochs / _SHORT_FIT_DIVISOR)
        old_weights = {name: layer.weight.detach().clone() for name, layer in layers.items()}
        old_biases = {name: layer.get_parameter("bias").detach().clone() for name, layer in layers.items()}

        def fit(trainable: Tensors | None, penalties: list[ProximalStep], epochs: int | None = None) -> None:
            """Train the task's head, and the hidden units that are 1 in `trainable`."""
            self._gradient_masks = []
            if trainable:
                self._gradient_masks = model.gradient_masks({name: 1 - units for name, units in trainable.items()})
            self._proximal_steps = penalties
            course.fit(model, self, data, epochs)

        def l1_penalty(*weights: Tensor) -> list[ProximalStep]:
            return [partial(_soft_threshold, weight, rate * self.lasso) for weight in weights]

        def pull_to_old_weights() -> list[ProximalStep]:
            share = rate * self.pull / (1 + rate * self.pull)
            return [partial(_old_part(layers[name].weight, old).lerp_, old, share) for name, old in old_weights.items()]

        if task == 0:
            fit(model.subnetwork(task), l1_penalty(*(layer.weight for layer in layers.values())))
            return

        # Selective retraining: fit a sparse head, and then retrain the units that it depends on.
        fit(None, l1_penalty(model.net.heads[task].get_parameter("weight")), few_epochs)
        fit(units_feeding_head(model, task), pull_to_old_weights(), few_epochs)

        # Expansion: add units, train them with the group lasso, and remove those that it has set to zero.
        if cross_entropy(logits_of(model, data), data.y) > self.loss_threshold:
            for layer_spec in model.net.layer_specs:
                model.grow(layer_spec.name, round(self.growth * layer_spec.units), task)
            is_new = {name: 1 - used for name, used in model.used_before(task).items()}
            new_rows = [layer.weight.detach()[len(old_weights[name]) :] for name, layer in layers.items()]
            fit(is_new, [partial(_shrink_rows, rows, rate * self.group_lasso) for rows in new_rows], few_epochs)
            for name, layer in layers.items():
                has_weights = (layer.weight.flatten(1) != 0).any(dim=1)
                model.select(name, (has_weights | (is_new[name] == 0)).nonzero().flatten())

        self._split(model, old_weights, old_biases, task)
        fit(model.subnetwork(task), pull_to_old_weights())

    @torch.no_grad()
    def after_step(self, model: Gated, batch: Batch) -> None:
        for proximal_step in self._proximal_steps:
            proximal_step()

    @torch.no_grad()
    def _split(self, model: Gated, old_weights: Tensors, old_biases: Tensors, task: int) -> None:
        """Duplicate the units that drifted most. The copy keeps the new weights, and the original gets its old ones."""
        for layer_spec in model.net.layer_specs:
            name = layer_spec.name
            layer = model.net.layers()[name]
            change = _old_part(layer.weight, old_weights[name]) - old_weights[name]
            drift, ranked = change.flatten(1).norm(dim=1).sort(descending=True)
            units = ranked[drift > self.drift_threshold][: round(self.growth * layer_spec.units)]
            old_size = len(layer.weight)
            model.grow(name, len(units), task)
            for parameter, old in zip(layer.parameters(), (old_weights[name], old_biases[name]), strict=True):
                parameter[old_size:] = parameter[units]
                _old_part(parameter, old)[units] = old[units]


def units_feeding_head(model: Gated, task: int) -> Tensors:
    """For each layer, a vector that is 1 for each unit from which non-zero weights lead to the task's head."""
    outgoing: Tensor = model.net.heads[task].get_parameter("weight")
    found = {}
    for name, layer in reversed(model.net.layers().items()):
        is_connected = (outgoing != 0).any(dim=0).view(len(layer.weight), -1).any(dim=1)
        found[name] = is_connected.to(layer.weight.dtype)
        outgoing = layer.weight[is_connected]
    return found


def _old_part(grown: Tensor, old: Tensor) -> Tensor:
    """A view of the entries that a parameter already had before it grew."""
    return grown.detach()[shared_slices(old)]


def _soft_threshold(weight: Tensor, amount: float) -> None:
    """The proximal step of the L1 penalty: move each entry towards zero by `amount`, and stop at zero."""
    weight.copy_(softshrink(weight, amount))


def _shrink_rows(rows: Tensor, amount: float) -> None:
    """The proximal step of the group lasso: reduce each row's norm by `amount`, and stop at zero."""
    norms = torch.linalg.vector_norm(rows, dim=tuple(range(1, rows.dim())), keepdim=True)
    rows.mul_((1 - amount / norms.clamp(min=1e-30)).clamp(min=0))
