"""RCL: Xu and Zhu, "Reinforced Continual Learning", NeurIPS 2018."""

import copy

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.distributions import Categorical

from kdrift_train.loop import logits_of
from kdrift_train.method import Batch, Trainer
from kdrift_train.shared.growing import Growing
from kdrift_train.structures.gated import Gated

CHOICES = 9
"""The number of units to add to a layer is one of this many evenly spaced values, from none to the most allowed."""
VALIDATION_SHARE = 0.1
_HIDDEN_SIZE = 32


class Controller(nn.Module):
    """An LSTM that picks one of `CHOICES` sizes for each layer in turn. It learns by REINFORCE (Williams, 1992)."""

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(CHOICES, _HIDDEN_SIZE)
        self.choose = nn.Linear(_HIDDEN_SIZE, CHOICES)
        self._optimiser = torch.optim.Adam(self.parameters(), lr=0.02)
        self._rewards: list[float] = []

    def forward(self, layers: int) -> tuple[list[int], Tensor]:
        """Sample a choice for each layer. Returns the choices and their joint log-probability."""
        choices = []
        log_probability = torch.zeros(())
        previous_choice = torch.zeros(CHOICES)
        state = None
        for _ in range(layers):
            state = self.cell(previous_choice, state)
            hidden, _ = state
            policy = Categorical(logits=self.choose(hidden))
            choice = policy.sample()
            choices.append(int(choice))
            log_probability = log_probability + policy.log_prob(choice)
            previous_choice = torch.eye(CHOICES)[choice]
        return choices, log_probability

    def reinforce(self, log_probability: Tensor, reward: float) -> None:
        """Make the sampled choices more likely if their reward is above the mean so far, and less likely if below."""
        self._rewards.append(reward)
        advantage = reward - sum(self._rewards) / len(self._rewards)
        self._optimiser.zero_grad()
        (-advantage * log_probability).backward()
        self._optimiser.step()


class RCL(Growing):
    """For each task, a new controller searches how many units to add to each layer. Only the new weights are trained.

    A trial's reward is its accuracy on a held-out tenth of the training set, minus `unit_cost` for each added unit.
    """

    trials: PositiveInt = 8
    trial_epochs: PositiveInt = 1
    growth: NonNegativeFloat = 0.25
    """The most that a task may add to a layer, as a share of the layer's original size."""
    unit_cost: NonNegativeFloat = 1e-4

    def learn(self, model: Gated, data: Batch, course: Trainer) -> None:
        added = self._search(model, data, course) if data.task > 0 else {}
        self._expand(model, added, data.task)
        super().learn(model, data, course)

    def _search(self, model: Gated, data: Batch, trainer: Trainer) -> dict[str, int]:
        """Train expanded copies of the model, and return how many units the best one added to each layer."""
        order = torch.randperm(len(data.y), generator=self._generator).to(data.y.device)
        parts = order.tensor_split([max(1, round(VALIDATION_SHARE * len(order)))])
        held_out, fitted = (Batch(data.x[part], data.y[part], data.task) for part in parts)
        controller = Controller()
        expansions, rewards = [], []
        for _ in range(self.trials):
            choices, log_probability = controller(len(model.net.layer_specs))
            added = {
                layer_spec.name: round(self.growth * choice / (CHOICES - 1) * layer_spec.units)
                for layer_spec, choice in zip(model.net.layer_specs, choices, strict=True)
            }
            expanded = copy.deepcopy(model)
            self._expand(expanded, added, data.task)
            trainer.fit(expanded, self, fitted, self.trial_epochs)
            accuracy = float((logits_of(expanded, held_out).argmax(dim=1) == held_out.y).float().mean())
            reward = accuracy - self.unit_cost * sum(added.values())
            controller.reinforce(log_probability, reward)
            expansions.append(added)
            rewards.append(reward)
        return expansions[rewards.index(max(rewards))]

    def _expand(self, model: Gated, added: dict[str, int], task: int) -> None:
        """Add units to the layers, and freeze all that earlier tasks depend on."""
        for name, count in added.items():
            model.grow(name, count, task)
        self._gradient_masks = model.gradient_masks(model.used_before(task))
