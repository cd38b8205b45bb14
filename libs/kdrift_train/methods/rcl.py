"""RCL: Xu and Zhu, "Reinforced Continual Learning", NeurIPS 2018."""

import copy

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.distributions import Categorical

from kdrift_train.loop import TaskTrainer, logits_of
from kdrift_train.method import Batch
from kdrift_train.shared.growing import Growing
from kdrift_train.structures.gated import Gated

CHOICES = 9
VALIDATION = 0.1
_HIDDEN = 32


class Controller(nn.Module):
    """An LSTM that picks one of `CHOICES` sizes for each layer in turn, and learns from the reward by REINFORCE."""

    def __init__(self) -> None:
        super().__init__()
        self.cell, self.choose = nn.LSTMCell(CHOICES, _HIDDEN), nn.Linear(_HIDDEN, CHOICES)
        self._optimiser = torch.optim.Adam(self.parameters(), lr=0.02)
        self._rewards: list[float] = []

    def forward(self, layers: int) -> tuple[list[int], Tensor]:
        """A choice for each layer, and the log of their probability."""
        choices, chance, last, state = [], torch.zeros(()), torch.zeros(CHOICES), None
        for _ in range(layers):
            state = self.cell(last, state)
            policy = Categorical(logits=self.choose(state[0]))
            choice = policy.sample()
            choices.append(int(choice))
            chance, last = chance + policy.log_prob(choice), torch.eye(CHOICES)[choice]
        return choices, chance

    def reinforce(self, chance: Tensor, reward: float) -> None:
        """Make choices likelier if they did better than the mean so far."""
        self._rewards.append(reward)
        self._optimiser.zero_grad()
        (-(reward - sum(self._rewards) / len(self._rewards)) * chance).backward()
        self._optimiser.step()


class RCL(Growing):
    """For each task a new controller searches how many units to add to each layer. Only new weights train.

    A trial is rewarded by its accuracy on a tenth of the training set, less `unit_cost` for each unit.
    """

    trials: PositiveInt = 8
    trial_epochs: PositiveInt = 1
    growth: NonNegativeFloat = 0.25
    """The most that a task may add to a layer, as a share of its first size."""
    unit_cost: NonNegativeFloat = 1e-4

    def learn(self, model: Gated, data: Batch, course: TaskTrainer) -> None:
        self._expand(model, self._search(model, data, course) if data.task else {}, data.task)
        super().learn(model, data, course)

    def _search(self, model: Gated, data: Batch, course: TaskTrainer) -> dict[str, int]:
        order = torch.randperm(len(data.y), generator=self._generator).to(data.y.device)
        parts = order.tensor_split([max(1, round(VALIDATION * len(order)))])
        held, fitted = (Batch(data.x[part], data.y[part], data.task) for part in parts)
        controller, tried = Controller(), []
        for _ in range(self.trials):
            choices, chance = controller(len(model.net.links))
            shares = zip(model.net.links, (self.growth * choice / (CHOICES - 1) for choice in choices), strict=True)
            added, trial = {link.name: round(share * link.units) for link, share in shares}, copy.deepcopy(model)
            self._expand(trial, added, data.task)
            course.fit(trial, self, fitted, self.trial_epochs)
            accuracy = float((logits_of(trial, held).argmax(dim=1) == held.y).float().mean())
            tried.append((accuracy - self.unit_cost * sum(added.values()), added))
            controller.reinforce(chance, tried[-1][0])
        return max(tried, key=lambda pair: pair[0])[1]

    def _expand(self, model: Gated, added: dict[str, int], task: int) -> None:
        for name, count in added.items():
            model.grow(name, count, task)
        self._freedom = model.freedom(model.used_before(task))
